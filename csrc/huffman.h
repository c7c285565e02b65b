/* Huffman tables, and reading bits from a stream that has no byte stuffing. */
#ifndef FASTVISION_HUFFMAN_H
#define FASTVISION_HUFFMAN_H

#include <string.h>

#include "header.h"

enum { WINDOW_BITS = 11, WINDOW_SIZE = 1 << WINDOW_BITS, MAX_SYMBOL_BITS = MAX_CODE_BITS + 15 };

/* For the hot loops: x86-64's baseline shifts through one register only, and cannot count bits. */
#if defined(__x86_64__) && defined(__GNUC__)
#define WITH_BIT_INSTRUCTIONS __attribute__((target("bmi,bmi2,popcnt")))
#define HAS_BIT_INSTRUCTIONS __builtin_cpu_supports("bmi2")
#else
#define WITH_BIT_INSTRUCTIONS
#define HAS_BIT_INSTRUCTIONS false
#endif

/* In a progressive scan, an end of block has a value: how many blocks end there. */
typedef enum { DC, AC, PROGRESSIVE_AC } table_kind;

/* A code and the value that follows it. */
typedef struct {
    _Alignas(4) uint8_t bits; /* of both; 0 for no symbol */
    uint8_t advance;          /* coefficients covered; BLOCK_SIZE for an end of block */
    uint16_t bias;            /* see `value_of` */
} symbol;

typedef struct {
    symbol by_window[WINDOW_SIZE]; /* the symbols whose code and sign fit in WINDOW_BITS */
    uint32_t first_code[MAX_CODE_BITS + 1];
    int first_symbol[MAX_CODE_BITS + 1];
    const huffman_spec *spec;
    table_kind kind;
} huffman_table;

typedef struct {
    const huffman_table *dc[MAX_COMPONENTS], *ac[MAX_COMPONENTS]; /* components often share them */
    huffman_table storage[2][TABLE_SLOTS];
} huffman_tables;

/* Whether libjpeg would take it. */
bool is_valid_table(const huffman_spec *spec, bool is_dc);

/* False unless it is valid. `spec` must outlive it. */
bool build_table(const huffman_spec *spec, table_kind kind, huffman_table *table);

/* False unless all are valid. `header` must outlive them. */
bool build_huffman_tables(const jpeg_header *header, huffman_tables *tables);

/* Any symbol, slowly. */
symbol find_long_symbol(const huffman_table *table, uint64_t window);

/* A symbol of this code length, but for its bias. */
static inline symbol outline(const huffman_table *table, int code_bits, int meaning) {
    enum { SIXTEEN_ZEROS = 0xF0 };
    int value_bits = meaning & 15;
    bool ends_block = table->kind != DC && value_bits == 0 && meaning != SIXTEEN_ZEROS;
    if (ends_block && table->kind == PROGRESSIVE_AC) value_bits = meaning >> 4;
    return (symbol){(uint8_t)(code_bits + value_bits), (uint8_t)(ends_block ? BLOCK_SIZE : (meaning >> 4) + 1), 0};
}

/* A window: at least 57 bits from `bit` on, the first one highest. Reads 8 bytes. */
static inline uint64_t peek(const uint8_t *bytes, size_t bit) {
    uint64_t word;
    memcpy(&word, bytes + (bit >> 3), sizeof word);
    return (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? __builtin_bswap64(word) : word) << (bit & 7);
}

/* A window whose lowest bit is set. As it is shifted left, that bit counts what has been used. */
static inline uint64_t marked_peek(const uint8_t *bytes, size_t bit) { return peek(bytes, bit) | 1; }

static inline size_t bits_used(uint64_t marked_window) { return (size_t)__builtin_ctzll(marked_window); }

static inline symbol find_symbol(const huffman_table *table, uint64_t window) {
    symbol found = table->by_window[window >> (64 - WINDOW_BITS)];
    return __builtin_expect(found.bits, 1) ? found : find_long_symbol(table, window);
}

/* Read as one number, a symbol's bits differ from its value by a constant that depends only on its code and sign. */
static inline int16_t value_of(uint64_t window, size_t bits, uint16_t bias) {
    return (int16_t)((window >> (-bits & 63)) + bias);
}

#endif
