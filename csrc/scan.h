/* A whole scan's entropy-coded bits, without byte stuffing or markers. */
#ifndef FASTVISION_SCAN_H
#define FASTVISION_SCAN_H

#include "huffman.h"

enum {
    /* Keeps every bit position below 2^31. */
    MAX_SCAN_BYTES = 250 << 20,
    /* Room after the bits. Every reader checks its position at least once an MCU, so none can leave the buffer. */
    SCAN_PADDING = MAX_BLOCKS_IN_MCU * BLOCK_SIZE * MAX_SYMBOL_BITS / 8 + 16,
};

/* From this byte on, each lies `removed` bytes further on in the scan as it is stored. */
typedef struct {
    uint32_t byte, removed;
} gap;

typedef struct {
    const jpeg_header *header;
    uint8_t *bytes;
    uint32_t bit_count;
    uint32_t *restarts; /* the bit at which each restart interval but the first begins */
    uint32_t restart_count;
    gap *gaps; /* rising from byte 0, and ending with one that no position reaches */
    huffman_tables tables;
} scan;

/* A malloc'ed scan; NULL unless its markers are in order and end the image. */
scan *read_scan(const jpeg_header *header);

#endif
