#include "huffman.h"

#include <string.h>

enum { SIXTEEN_ZEROS = 0xF0 };

static symbol describe(const huffman_table *table, int position, int code_bits) {
    int value = table->spec->symbols[position], value_bits = value & 15;
    bool ends_block = !table->is_dc && value_bits == 0 && value != SIXTEEN_ZEROS;
    int advance = ends_block ? BLOCK_SIZE : (value >> 4) + 1;
    return (symbol){(uint8_t)(code_bits + value_bits), (uint8_t)code_bits, (uint8_t)advance};
}

bool build_huffman_table(const huffman_spec *spec, bool is_dc, huffman_table *table) {
    table->spec = spec;
    table->is_dc = is_dc;
    for (int position = 0; is_dc && position < spec->symbol_count; position++)
        if (spec->symbols[position] > 15) return false;

    uint32_t code = 0;
    int position = 0, filled = 0;
    for (int bits = 1; bits <= MAX_CODE_BITS; bits++, code <<= 1) {
        table->first_code[bits] = code;
        table->first_symbol[bits] = position;
        code += spec->counts[bits];
        if (code >= 1u << bits) return false; /* which also keeps `filled` below WINDOW_SIZE */
        for (int end = position + spec->counts[bits]; position < end; position++) {
            if (bits > WINDOW_BITS) continue;
            symbol entry = describe(table, position, bits);
            for (int stop = filled + (WINDOW_SIZE >> bits); filled < stop; filled++)
                memcpy(&table->by_window[filled], &entry, sizeof entry);
        }
    }
    memset(table->by_window + filled, 0, (size_t)(WINDOW_SIZE - filled) * sizeof(symbol));
    return true;
}

symbol find_long_symbol(const huffman_table *table, uint64_t window) {
    for (int bits = WINDOW_BITS + 1; bits <= MAX_CODE_BITS; bits++) {
        uint32_t rank = (uint32_t)(window >> (64 - bits)) - table->first_code[bits];
        if (rank < table->spec->counts[bits]) return describe(table, table->first_symbol[bits] + (int)rank, bits);
    }
    return (symbol){0, 0, 0};
}
