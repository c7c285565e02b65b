#include "index.h"

#include <stdlib.h>

#include "survey.h"

enum {
    /* Makes the index at most 4% of the file, and a seek a walk over 125 bytes on average. */
    SCAN_BYTES_PER_CHECKPOINT = 250,
    /* Below this, building the survey's tables takes longer than it saves. */
    MIN_SURVEYED_BYTES = 8192,
};

typedef struct __attribute__((packed)) {
    uint32_t bit;
    int16_t dc[MAX_COMPONENTS];
} checkpoint;

typedef struct __attribute__((packed)) {
    uint32_t spacing;
    checkpoint checkpoints[];
} seek_index;

static size_t index_size(const jpeg_header *header, uint32_t spacing) {
    return sizeof(seek_index) + ((header->mcu_count - 1) / spacing + 1) * sizeof(checkpoint);
}

static bool jump_mcu(const scan *source, const uint32_t *block_bits, cursor *at) {
    int blocks = source->header->blocks_in_mcu;
    for (int block = 0; block < blocks; block++) {
        int component = source->header->block_component[block];
        uint32_t bit = block_bits[block];
        if (!read_dc(source, component, &bit, &at->dc[component])) return false;
    }
    at->bit = surveyed_bit(block_bits[blocks]);
    at->mcu++;
    return true;
}

static bool record_checkpoints(const scan *source, survey *hints, seek_index *index) {
    checkpoint *next = index->checkpoints;
    cursor at = {0};
    for (uint32_t due = 0; at.mcu < source->header->mcu_count;) {
        if (at.mcu == due) {
            *next++ = (checkpoint){at.bit, {(int16_t)at.dc[0], (int16_t)at.dc[1], (int16_t)at.dc[2]}};
            due += index->spacing;
        }
        if (!take_restart(source, &at)) return false;
        const uint32_t *block_bits = hints ? surveyed_mcu(hints, at.bit) : NULL;
        if (!(block_bits ? jump_mcu(source, block_bits, &at) : walk_mcu(source, &at))) return false;
    }
    return true;
}

span build_index(const jpeg_header *header) {
    scan *source = open_scan(header, SIZE_MAX);
    if (!source) return (span){NULL, 0};
    uint32_t scan_bytes = source->bit_count / 8;
    uint32_t spacing = (header->mcu_count - 1) / (scan_bytes / SCAN_BYTES_PER_CHECKPOINT + 1) + 1;
    size_t size = index_size(header, spacing);
    seek_index *index = malloc(size);
    survey *hints = scan_bytes >= MIN_SURVEYED_BYTES ? survey_scan(source) : NULL;
    if (index) index->spacing = spacing;
    if (index && !record_checkpoints(source, hints, index)) {
        free(index);
        index = NULL;
    }
    close_survey(hints);
    close_scan(source);
    return (span){(const uint8_t *)index, index ? size : 0};
}

bool index_fits(span index, const jpeg_header *header) {
    if (!header->cuttable || index.size < sizeof(seek_index)) return false;
    uint32_t spacing = ((const seek_index *)index.data)->spacing;
    return spacing > 0 && index.size == index_size(header, spacing);
}

static size_t checkpoint_count(span index) { return (index.size - sizeof(seek_index)) / sizeof(checkpoint); }

size_t scan_bytes_before(span index, uint32_t mcu) {
    const seek_index *fields = (const seek_index *)index.data;
    size_t after = mcu / fields->spacing + 1;
    return after < checkpoint_count(index) ? fields->checkpoints[after].bit / 8 + 1 : SIZE_MAX;
}

bool seek(const scan *source, span index, uint32_t mcu, cursor *at) {
    const seek_index *fields = (const seek_index *)index.data;
    uint32_t nearest = mcu / fields->spacing;
    if (nearest >= checkpoint_count(index)) nearest = (uint32_t)checkpoint_count(index) - 1;
    if (nearest * fields->spacing > at->mcu) {
        checkpoint point = fields->checkpoints[nearest];
        if (point.bit > source->bit_count) return false;
        *at = (cursor){nearest * fields->spacing, point.bit, {point.dc[0], point.dc[1], point.dc[2]}};
    }
    while (at->mcu < mcu)
        if (!take_restart(source, at) || !walk_mcu(source, at)) return false;
    return true;
}
