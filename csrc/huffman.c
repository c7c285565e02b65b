#include "huffman.h"

static symbol describe(const huffman_table *table, int code_bits, uint32_t code, bool positive) {
    int meaning = table->spec->symbols[table->first_symbol[code_bits] + (int)(code - table->first_code[code_bits])];
    symbol found = outline(table, code_bits, meaning);
    int value_bits = found.bits - code_bits;
    uint32_t least = positive ? 0 : 1 - (1u << value_bits);
    if (found.advance == BLOCK_SIZE && table->kind == PROGRESSIVE_AC) least = 1u << value_bits;
    found.bias = (uint16_t)(least - (code << value_bits));
    return found;
}

bool is_valid_table(const huffman_spec *spec, bool is_dc) {
    for (int position = 0; is_dc && position < spec->symbol_count; position++)
        if (spec->symbols[position] > 15) return false;
    uint32_t end = 0;
    for (int bits = 1; bits <= MAX_CODE_BITS; bits++) {
        end = 2 * end + spec->counts[bits];
        if (end >= 1u << bits) return false;
    }
    return true;
}

bool build_table(const huffman_spec *spec, table_kind kind, huffman_table *table) {
    if (!is_valid_table(spec, kind == DC)) return false; /* which also keeps `filled` below WINDOW_SIZE */
    table->spec = spec;
    table->kind = kind;

    uint32_t code = 0;
    int position = 0, filled = 0;
    for (int bits = 1; bits <= MAX_CODE_BITS; bits++, code <<= 1) {
        uint32_t end = code + spec->counts[bits];
        table->first_code[bits] = code;
        table->first_symbol[bits] = position;
        position += spec->counts[bits];
        if (bits < WINDOW_BITS) {
            for (uint32_t signed_code = 2 * code; signed_code < 2 * end; signed_code++) {
                symbol entry = describe(table, bits, signed_code >> 1, signed_code & 1);
                for (int stop = filled + (WINDOW_SIZE >> (bits + 1)); filled < stop; filled++)
                    memcpy(&table->by_window[filled], &entry, sizeof entry);
            }
        }
        code = end;
    }
    memset(table->by_window + filled, 0, (size_t)(WINDOW_SIZE - filled) * sizeof(symbol));
    return true;
}

bool build_huffman_tables(const jpeg_header *header, huffman_tables *tables) {
    bool dc_built[TABLE_SLOTS] = {false}, ac_built[TABLE_SLOTS] = {false};
    for (int component = 0; component < header->components; component++) {
        int dc = header->dc_slot[component], ac = header->ac_slot[component];
        if (!dc_built[dc] && !build_table(&header->dc[dc], DC, &tables->storage[0][dc])) return false;
        if (!ac_built[ac] && !build_table(&header->ac[ac], AC, &tables->storage[1][ac])) return false;
        dc_built[dc] = ac_built[ac] = true;
        tables->dc[component] = &tables->storage[0][dc];
        tables->ac[component] = &tables->storage[1][ac];
    }
    return true;
}

symbol find_long_symbol(const huffman_table *table, uint64_t window) {
    /* Counts the lengths that the code exceeds, as a search would mispredict its branch. */
    int bits = WINDOW_BITS;
    for (int longer = WINDOW_BITS + 1; longer <= MAX_CODE_BITS; longer++)
        bits += window >> (64 - longer) >= table->first_code[longer];
    while (window >> (64 - bits) < table->first_code[bits]) bits--; /* no further than 1, whose first code is 0 */
    uint32_t code = (uint32_t)(window >> (64 - bits));
    if (code - table->first_code[bits] >= table->spec->counts[bits]) return (symbol){0, 0, 0};
    return describe(table, bits, code, window >> (63 - bits) & 1);
}
