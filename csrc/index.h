/* The seek index: the decoder's state before every few MCUs, and before the restart if one is due there. */
#ifndef FASTVISION_INDEX_H
#define FASTVISION_INDEX_H

#include "header.h"

/* What 8-bit samples can give. */
enum { DC_BITS = 11, DC_OFFSET = 1 << (DC_BITS - 1) };

/* Makes the index at most 4% of the file. A cut decodes half of this in vain for each row. */
enum { SCAN_BYTES_PER_CHECKPOINT = 200 };

/* In the machine's byte order. */
typedef struct __attribute__((packed)) {
    uint32_t spacing; /* in MCUs */
    /* For MCU 0, `spacing`, 2 * `spacing` and so on. From the highest bits down: the position in the scan as it is
       stored (31 bits), then for Cr, Cb and Y the DC predictor plus DC_OFFSET (DC_BITS each). */
    uint64_t checkpoints[];
} seek_index;

static inline size_t checkpoint_bit(uint64_t checkpoint) { return (size_t)(checkpoint >> MAX_COMPONENTS * DC_BITS); }

static inline int checkpoint_dc(uint64_t checkpoint, int component) {
    return (int)(checkpoint >> component * DC_BITS & ((1 << DC_BITS) - 1)) - DC_OFFSET;
}

static inline uint32_t checkpoint_count(const jpeg_header *header, uint32_t spacing) {
    return (header->mcu_count - 1) / spacing + 1;
}

static inline uint32_t spacing_for(const jpeg_header *header, uint32_t scan_bytes) {
    return (header->mcu_count - 1) / (scan_bytes / SCAN_BYTES_PER_CHECKPOINT + 1) + 1;
}

static inline size_t index_size(const jpeg_header *header, uint32_t spacing) {
    return sizeof(seek_index) + checkpoint_count(header, spacing) * sizeof(uint64_t);
}

/* A malloc'ed index, or no data unless the whole scan walks cleanly. */
span build_index(const jpeg_header *header);

/* NULL unless the bytes have the right shape. Another file's index can pass: it gives wrong pixels, within bounds. */
const seek_index *as_index(span bytes, const jpeg_header *header);

#endif
