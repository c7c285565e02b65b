/* The segments of a JPEG file, up to its first scan. */
#ifndef FASTVISION_HEADER_H
#define FASTVISION_HEADER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MAX_COMPONENTS = 3,
    MAX_BLOCKS_IN_MCU = 6,
    BLOCK_SIZE = 64,
    MAX_CODE_BITS = 16,
    TABLE_SLOTS = 4,
};

enum {
    SOF0 = 0xC0, SOF1 = 0xC1, SOF2 = 0xC2, DHT = 0xC4, RST0 = 0xD0, SOI = 0xD8, EOI = 0xD9, SOS = 0xDA,
    DQT = 0xDB, DRI = 0xDD, APP0 = 0xE0, APP14 = 0xEE, APP15 = 0xEF, COM = 0xFE,
};

typedef struct {
    const uint8_t *data;
    size_t size;
} span;

/* A Huffman table as a DHT segment states it. An undefined one has no symbols. */
typedef struct {
    uint8_t counts[MAX_CODE_BITS + 1]; /* by code length; [0] is unused */
    uint8_t symbols[256];
    int symbol_count;
} huffman_spec;

typedef struct {
    int width, height, components;

    /* The rest is meaningful only if one of these is set. Both mean grey, or YCbCr at 4:4:4, 4:2:2 or 4:2:0. */
    bool cuttable; /* sequential, with every component in its first scan */
    bool progressive;
    uint8_t component_ids[MAX_COMPONENTS];
    int luma_across, luma_down; /* blocks in an MCU; each chroma component has one */
    uint32_t mcus_across, mcu_count, restart_interval;
    int blocks_in_mcu;
    uint8_t block_component[MAX_BLOCKS_IN_MCU];
    uint8_t dc_slot[MAX_COMPONENTS], ac_slot[MAX_COMPONENTS];
    huffman_spec dc[TABLE_SLOTS], ac[TABLE_SLOTS];
    uint16_t quantisers[MAX_COMPONENTS][BLOCK_SIZE]; /* row by row */
    span scan; /* to the end of the file: from the first entropy-coded byte, or if progressive from the SOS marker */
} jpeg_header;

/* What an SOS segment says. */
typedef struct {
    int count;
    uint8_t components[MAX_COMPONENTS], dc_slots[MAX_COMPONENTS], ac_slots[MAX_COMPONENTS];
    int first, last;           /* coefficients */
    int previous_shift, shift; /* the low bits that were left out before this scan, and that still are after it */
} scan_header;

/* For each coefficient in the file's order, its place in the block, row by row. */
extern const uint8_t ZIGZAG[BLOCK_SIZE];

/* False for anything but a tidy 8-bit, Huffman-coded JPEG of one or three components. */
bool parse_header(span file, jpeg_header *header);

/* Takes the segments up to a scan's bits off `rest`. Only Huffman tables and the restart interval may change. */
bool parse_next_scan(span *rest, jpeg_header *header, scan_header *scan);

#endif
