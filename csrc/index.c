#include "index.h"

#include <stdlib.h>

#include "survey.h"

enum {
    /* Below this, building the survey's tables takes longer than it saves. */
    MIN_SURVEYED_BYTES = 8192,
};

typedef struct {
    uint32_t bit;
    int dc[MAX_COMPONENTS];
} cursor;

/* Translates rising positions in the unstuffed scan to positions in the stored one. */
static size_t stored_bit(const gap **latest, uint32_t bit) {
    while ((*latest)[1].byte <= bit / 8) ++*latest;
    return bit + (size_t)(*latest)->removed * 8;
}

static uint64_t make_checkpoint(size_t bit, const int *dc) {
    uint64_t checkpoint = bit;
    for (int component = MAX_COMPONENTS - 1; component >= 0; component--)
        checkpoint = checkpoint << DC_BITS | (uint64_t)(dc[component] + DC_OFFSET);
    return checkpoint;
}

/* Adds the difference at `bit` to the predictor. Returns the bits that it takes, or 0 if it is invalid. */
static inline uint32_t read_dc(const scan *source, int component, uint32_t bit, int *predictor) {
    uint64_t window = peek(source->bytes, bit);
    symbol found = find_symbol(source->tables.dc[component], window);
    *predictor += value_of(window, found.bits, found.bias);
    return *predictor >= -DC_OFFSET && *predictor < DC_OFFSET ? found.bits : 0;
}

static bool walk_mcu(const scan *source, cursor *at) {
    for (int block = 0; block < source->header->blocks_in_mcu; block++) {
        int component = source->header->block_component[block];
        uint32_t dc_bits = read_dc(source, component, at->bit, &at->dc[component]);
        if (!dc_bits) return false;
        at->bit += dc_bits;
        for (int coefficient = 1; coefficient < BLOCK_SIZE;) {
            symbol found = find_symbol(source->tables.ac[component], peek(source->bytes, at->bit));
            if (!found.bits) return false;
            at->bit += found.bits;
            coefficient += found.advance;
        }
    }
    return at->bit <= source->bit_count;
}

static bool jump_mcu(const scan *source, const uint32_t *block_bits, cursor *at) {
    const jpeg_header *header = source->header;
    for (int block = 0; block < header->luma_across * header->luma_down; block++)
        if (!read_dc(source, 0, *block_bits++, &at->dc[0])) return false;
    for (int chroma = 1; chroma < header->components; chroma++)
        if (!read_dc(source, chroma, *block_bits++, &at->dc[chroma])) return false;
    at->bit = surveyed_bit(*block_bits);
    return true;
}

static bool record_checkpoints(const scan *source, survey *hints, seek_index *index) {
    const jpeg_header *header = source->header;
    const gap *latest_gap = source->gaps;
    cursor at = {0};
    uint32_t checkpoints = 0, restarts = 0;
    for (uint32_t mcu = 0; mcu < header->mcu_count; mcu++) {
        if (mcu == checkpoints * index->spacing)
            index->checkpoints[checkpoints++] = make_checkpoint(stored_bit(&latest_gap, at.bit), at.dc);
        if (restarts < source->restart_count && mcu == (restarts + 1) * header->restart_interval) {
            at = (cursor){.bit = (at.bit + 7) & ~7u};
            if (at.bit != source->restarts[restarts++]) return false;
        }
        const uint32_t *block_bits = hints ? surveyed_mcu(hints, at.bit) : NULL;
        if (!(block_bits ? jump_mcu(source, block_bits, &at) : walk_mcu(source, &at))) return false;
    }
    return true;
}

span build_index(const jpeg_header *header) {
    scan *source = read_scan(header);
    if (!source) return (span){NULL, 0};
    uint32_t scan_bytes = source->bit_count / 8;
    uint32_t spacing = spacing_for(header, scan_bytes);
    size_t size = index_size(header, spacing);
    seek_index *index = malloc(size);
    survey *hints = scan_bytes >= MIN_SURVEYED_BYTES ? survey_scan(source) : NULL;
    if (index) index->spacing = spacing;
    if (index && !record_checkpoints(source, hints, index)) {
        free(index);
        index = NULL;
    }
    free(hints);
    free(source);
    return (span){(const uint8_t *)index, index ? size : 0};
}

const seek_index *as_index(span bytes, const jpeg_header *header) {
    const seek_index *index = (const seek_index *)bytes.data;
    if (!header->cuttable || bytes.size < sizeof *index || index->spacing == 0) return NULL;
    return bytes.size == index_size(header, index->spacing) ? index : NULL;
}
