#include "header.h"

#include <string.h>

enum {
    MAX_SIDE = 65500,     /* libjpeg's limit; a cut must not make a larger file readable */
    MAX_QUANTISER = 4095, /* keeps the sums of the inverse DCT's range check within 32 bits */
    MIN_UPSAMPLED_WIDTH = 5, /* libjpeg upsamples a narrower image by another method */
};

const uint8_t ZIGZAG[BLOCK_SIZE] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
};

/* What the segments say that is needed only until the scan begins. */
typedef struct {
    const uint8_t *component_fields; /* id, sampling factors and quantiser slot of each */
    const uint8_t *quantisers[TABLE_SLOTS]; /* each from its precision byte on */
    bool progressive, has_jfif, has_adobe, adobe_ycbcr;
} preamble;

static int read_u16(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

static span after(span bytes, size_t count) { return (span){bytes.data + count, bytes.size - count}; }

static bool parse_frame(span body, preamble *seen, jpeg_header *header) {
    if (seen->component_fields || body.size < 6 || body.data[0] != 8) return false;
    seen->component_fields = body.data + 6;
    header->height = read_u16(body.data + 1);
    header->width = read_u16(body.data + 3);
    header->components = body.data[5];
    return header->width > 0 && header->width <= MAX_SIDE && header->height > 0 && header->height <= MAX_SIDE &&
           (header->components == 1 || header->components == 3) && body.size == 6 + 3 * (size_t)header->components;
}

static bool parse_quantisers(span body, preamble *seen) {
    while (body.size) {
        size_t is_wide = body.data[0] >> 4, slot = body.data[0] & 15, table_size = 1 + BLOCK_SIZE * (1 + is_wide);
        if (is_wide > 1 || slot >= TABLE_SLOTS || table_size > body.size) return false;
        seen->quantisers[slot] = body.data;
        body = after(body, table_size);
    }
    return true;
}

static bool parse_huffman_tables(span body, jpeg_header *header) {
    while (body.size > MAX_CODE_BITS) {
        int is_ac = body.data[0] >> 4, slot = body.data[0] & 15;
        if (is_ac > 1 || slot >= TABLE_SLOTS) return false;
        huffman_spec *spec = is_ac ? &header->ac[slot] : &header->dc[slot];
        spec->symbol_count = 0;
        for (int bits = 1; bits <= MAX_CODE_BITS; bits++) {
            spec->counts[bits] = body.data[bits];
            spec->symbol_count += spec->counts[bits];
        }
        size_t table_size = 1 + MAX_CODE_BITS + (size_t)spec->symbol_count;
        if (spec->symbol_count > 256 || table_size > body.size) return false;
        memcpy(spec->symbols, body.data + 1 + MAX_CODE_BITS, (size_t)spec->symbol_count);
        body = after(body, table_size);
    }
    return body.size == 0;
}

static bool is_grey_or_ycbcr(const preamble *seen, const jpeg_header *header) {
    const uint8_t *fields = seen->component_fields;
    if (header->components == 1 || seen->has_jfif) return true;
    return seen->has_adobe ? seen->adobe_ycbcr : !(fields[0] == 'R' && fields[3] == 'G' && fields[6] == 'B');
}

static bool lay_out_mcus(const uint8_t *fields, jpeg_header *header) {
    int across = fields[1] >> 4, down = fields[1] & 15;
    if (across < 1 || across > 2 || down < 1 || down > across) return false;
    if (header->components == 1) across = down = 1; /* a lone component is never interleaved */
    else if (fields[4] != 0x11 || fields[7] != 0x11) return false;
    header->luma_across = across;
    header->luma_down = down;
    header->blocks_in_mcu = across * down;
    for (int chroma = 1; chroma < header->components; chroma++)
        header->block_component[header->blocks_in_mcu++] = (uint8_t)chroma;
    header->mcus_across = (uint32_t)((header->width - 1) / (8 * across) + 1);
    header->mcu_count = header->mcus_across * (uint32_t)((header->height - 1) / (8 * down) + 1);
    return across == 1 || header->width >= MIN_UPSAMPLED_WIDTH;
}

static bool read_quantisers(const uint8_t *table, uint16_t *quantisers) {
    if (!table) return false;
    int highest = 0;
    for (int at = 0; at < BLOCK_SIZE; at++) {
        int value = table[0] >> 4 ? read_u16(table + 1 + 2 * at) : table[1 + at];
        quantisers[ZIGZAG[at]] = (uint16_t)value;
        highest |= value;
    }
    return highest <= MAX_QUANTISER;
}

/* Whether our inverse DCT and colour conversion can take the frame. */
static bool describe_frame(const preamble *seen, jpeg_header *header) {
    for (int component = 0; component < header->components; component++) {
        const uint8_t *fields = seen->component_fields + 3 * component;
        if (seen->progressive && memchr(header->component_ids, fields[0], (size_t)component)) return false;
        header->component_ids[component] = fields[0];
        if (fields[2] >= TABLE_SLOTS || !read_quantisers(seen->quantisers[fields[2]], header->quantisers[component]))
            return false;
    }
    return is_grey_or_ycbcr(seen, header) && lay_out_mcus(seen->component_fields, header);
}

/* False also if its components are not in the frame's order. */
static bool parse_scan_header(span body, const jpeg_header *header, scan_header *scan) {
    int count = body.size ? body.data[0] : 0;
    if (count < 1 || count > header->components || body.size != 4 + 2 * (size_t)count) return false;
    const uint8_t *fields = body.data + 1, *band = fields + 2 * count;
    *scan = (scan_header){count, .first = band[0], .last = band[1], .previous_shift = band[2] >> 4, .shift = band[2] & 15};
    for (int place = 0, component = 0; place < count; place++, component++, fields += 2) {
        while (component < header->components && header->component_ids[component] != fields[0]) component++;
        scan->components[place] = (uint8_t)component;
        scan->dc_slots[place] = fields[1] >> 4;
        scan->ac_slots[place] = fields[1] & 15;
        if (component == header->components || fields[1] >> 4 >= TABLE_SLOTS || (fields[1] & 15) >= TABLE_SLOTS)
            return false;
    }
    return true;
}

static bool scan_is_cuttable(span body, jpeg_header *header) {
    scan_header scan;
    if (!parse_scan_header(body, header, &scan) || scan.count != header->components) return false;
    for (int component = 0; component < header->components; component++) {
        int dc = header->dc_slot[component] = scan.dc_slots[component];
        int ac = header->ac_slot[component] = scan.ac_slots[component];
        if (!header->dc[dc].symbol_count || !header->ac[ac].symbol_count) return false;
    }
    return scan.first == 0 && scan.last == BLOCK_SIZE - 1 && !scan.previous_shift && !scan.shift;
}

static bool parse_segment(int marker, span body, preamble *seen, jpeg_header *header) {
    switch (marker) {
    case SOF0:
    case SOF1:
    case SOF2:
        seen->progressive = marker == SOF2;
        return parse_frame(body, seen, header);
    case DQT:
        return parse_quantisers(body, seen);
    case DHT:
        return parse_huffman_tables(body, header);
    case DRI:
        if (body.size != 2) return false;
        header->restart_interval = (uint32_t)read_u16(body.data);
        return true;
    case APP0:
        seen->has_jfif |= body.size >= 14 && !memcmp(body.data, "JFIF", 5);
        return true;
    case APP14:
        if (body.size < 12 || memcmp(body.data, "Adobe", 5)) return true;
        seen->has_adobe = true;
        seen->adobe_ycbcr = body.data[11] == 1;
        return true;
    default:
        return marker == COM || (marker > APP0 && marker <= APP15);
    }
}

/* Takes a segment off `rest`, and returns its marker; 0 if there is none. */
static int take_segment(span *rest, span *body) {
    if (rest->size < 4 || rest->data[0] != 0xFF) return 0;
    int marker = rest->data[1];
    size_t length = (size_t)read_u16(rest->data + 2);
    if (length < 2 || length + 2 > rest->size) return 0;
    *body = (span){rest->data + 4, length - 2};
    *rest = after(*rest, length + 2);
    return marker;
}

bool parse_header(span file, jpeg_header *header) {
    preamble seen = {0};
    memset(header, 0, sizeof *header);
    if (file.size < 2 || file.data[0] != 0xFF || file.data[1] != SOI) return false;
    span rest = after(file, 2), body = {0};
    for (;;) {
        header->scan = rest;
        int marker = take_segment(&rest, &body);
        if (marker == SOS) break;
        if (!parse_segment(marker, body, &seen, header)) return false;
    }
    if (!seen.component_fields) return false;
    bool is_usual = describe_frame(&seen, header);
    header->progressive = is_usual && seen.progressive;
    header->cuttable = is_usual && !seen.progressive && scan_is_cuttable(body, header);
    if (!seen.progressive) header->scan = rest;
    return true;
}

bool parse_next_scan(span *rest, jpeg_header *header, scan_header *scan) {
    for (span body = {0};;) {
        int marker = take_segment(rest, &body);
        if (marker == SOS) return parse_scan_header(body, header, scan);
        if ((marker != DHT && marker != DRI && marker != COM) || !parse_segment(marker, body, NULL, header)) return false;
    }
}
