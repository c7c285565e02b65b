/* Huffman tables for stepping over symbols: they tell how far to move, not what a coefficient is. */
#ifndef FASTVISION_HUFFMAN_H
#define FASTVISION_HUFFMAN_H

#include "header.h"

enum { WINDOW_BITS = 11, WINDOW_SIZE = 1 << WINDOW_BITS, BLOCK_SIZE = 64 };

typedef struct {
    _Alignas(4) uint8_t bits; /* of the code and the value after it, at most 31; 0 for no symbol */
    uint8_t code_bits;
    uint8_t advance; /* coefficients covered; BLOCK_SIZE for an end of block */
} symbol;

typedef struct {
    symbol by_window[WINDOW_SIZE];          /* the codes of at most WINDOW_BITS */
    uint32_t first_code[MAX_CODE_BITS + 1]; /* by code length */
    int first_symbol[MAX_CODE_BITS + 1];
    const huffman_spec *spec;
    bool is_dc;
} huffman_table;

/* False if libjpeg would refuse the table. `spec` must outlive it. */
bool build_huffman_table(const huffman_spec *spec, bool is_dc, huffman_table *table);

symbol find_long_symbol(const huffman_table *table, uint64_t window);

/* `window` holds the stream's next bits, the first one highest. */
static inline symbol find_symbol(const huffman_table *table, uint64_t window) {
    symbol found = table->by_window[window >> (64 - WINDOW_BITS)];
    return __builtin_expect(found.bits, 1) ? found : find_long_symbol(table, window);
}

#endif
