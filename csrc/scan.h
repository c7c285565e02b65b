/* A scan's entropy-coded bits, without byte stuffing or markers, and a cursor that walks them. */
#ifndef FASTVISION_SCAN_H
#define FASTVISION_SCAN_H

#include <string.h>

#include "huffman.h"

enum {
    /* Keeps every bit position below 2^31. */
    MAX_SCAN_BYTES = 250 << 20,
    /* Zeros after the bits. Walkers check their position once a block (64 symbols of 31 bits, 248 bytes) or more
       often, and a read covers 8 bytes, so none can leave the buffer. */
    SCAN_PADDING = 512,
    /* Twice what 8-bit samples give. Any two such values differ by at most MAX_DC_CATEGORY bits. */
    MAX_DC = 2047,
    MAX_DC_CATEGORY = 12,
};

typedef struct {
    const jpeg_header *header;
    uint8_t *bytes;
    uint32_t bit_count;
    uint32_t *restarts; /* the bit at which each restart interval but the first begins */
    uint32_t restart_count;
    const huffman_table *dc[MAX_COMPONENTS], *ac[MAX_COMPONENTS];
    huffman_table dc_tables[TABLE_SLOTS], ac_tables[TABLE_SLOTS];
} scan;

/* The decoder's state before an MCU, and before the restart if one is due. */
typedef struct {
    uint32_t mcu, bit;
    int dc[MAX_COMPONENTS];
} cursor;

/* Reads at least `wanted_bytes` of the scan, or all of it, which then has to end properly. NULL if it is malformed. */
scan *open_scan(const jpeg_header *header, size_t wanted_bytes);
void close_scan(scan *self);

/* Each of these is false if the stream is invalid there. */
bool take_restart(const scan *self, cursor *at); /* does nothing unless one is due */
bool skip_ac(const scan *self, int component, uint32_t *bit);
bool walk_mcu(const scan *self, cursor *at);

static inline uint64_t big_endian(uint64_t word) {
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? __builtin_bswap64(word) : word;
}

/* At least 57 bits from `bit` on, the first one highest. */
static inline uint64_t peek(const uint8_t *bytes, size_t bit) {
    uint64_t word;
    memcpy(&word, bytes + (bit >> 3), sizeof word);
    return big_endian(word) << (bit & 7);
}

/* Adds the DC difference at `bit` to `dc`, and moves past it. */
static inline bool read_dc(const scan *self, int component, uint32_t *bit, int *dc) {
    uint64_t window = peek(self->bytes, *bit);
    symbol found = find_symbol(self->dc[component], window);
    int mask = (1 << (found.bits - found.code_bits)) - 1;
    int value = (int)(window >> 1 >> (63 - found.bits)) & mask;
    *dc += value - (mask & -(value <= mask >> 1));
    *bit += found.bits;
    return found.bits && *dc >= -MAX_DC && *dc <= MAX_DC;
}

#endif
