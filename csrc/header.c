#include "header.h"

#include <string.h>

enum { SEGMENT_PREFIX = 4 }; /* marker and length */

static int read_u16(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

static span body_of(span segment) { return (span){segment.data + SEGMENT_PREFIX, segment.size - SEGMENT_PREFIX}; }

static bool parse_frame(span segment, jpeg_header *header) {
    span body = body_of(segment);
    if (header->frame.data || body.size < 6 || body.data[0] != 8) return false;
    header->frame = segment;
    header->height = read_u16(body.data + 1);
    header->width = read_u16(body.data + 3);
    header->components = body.data[5];
    /* libjpeg refuses a side over 65,500, and a cut must not make such a file readable. */
    return header->width > 0 && header->width <= 65500 && header->height > 0 && header->height <= 65500 &&
           (header->components == 1 || header->components == 3) && body.size == 6 + 3 * (size_t)header->components;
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
        body = (span){body.data + table_size, body.size - table_size};
    }
    return body.size == 0;
}

static bool lay_out_mcus(jpeg_header *header) {
    const uint8_t *fields = body_of(header->frame).data + 6;
    int most_across = 1, most_down = 1, least_across = 4, least_down = 4;
    for (int component = 0; component < header->components; component++) {
        int across = fields[3 * component + 1] >> 4, down = fields[3 * component + 1] & 15;
        if (across < 1 || across > 4 || down < 1 || down > 4) return false;
        if (header->components == 1) across = down = 1; /* a lone component is never interleaved */
        if (header->blocks_in_mcu + across * down > MAX_BLOCKS_IN_MCU) return false;
        for (int block = 0; block < across * down; block++)
            header->block_component[header->blocks_in_mcu++] = (uint8_t)component;
        if (across > most_across) most_across = across;
        if (across < least_across) least_across = across;
        if (down > most_down) most_down = down;
        if (down < least_down) least_down = down;
    }
    header->mcu_width = 8 * most_across;
    header->mcu_height = 8 * most_down;
    header->upsampled_across = least_across < most_across;
    header->upsampled_down = least_down < most_down;
    header->mcus_across = (uint32_t)((header->width - 1) / header->mcu_width + 1);
    header->mcu_count = header->mcus_across * (uint32_t)((header->height - 1) / header->mcu_height + 1);
    return true;
}

static bool scan_is_cuttable(span body, jpeg_header *header) {
    if (header->frame.data[1] == SOF2) return false;
    if (body.size != 4 + 2 * (size_t)header->components || body.data[0] != header->components) return false;
    const uint8_t *frame_fields = body_of(header->frame).data + 6;
    for (int component = 0; component < header->components; component++) {
        int id = body.data[1 + 2 * component], slots = body.data[2 + 2 * component];
        int dc = slots >> 4, ac = slots & 15;
        if (id != frame_fields[3 * component] || dc >= TABLE_SLOTS || ac >= TABLE_SLOTS) return false;
        if (!header->dc[dc].symbol_count || !header->ac[ac].symbol_count) return false;
        header->dc_slot[component] = (uint8_t)dc;
        header->ac_slot[component] = (uint8_t)ac;
    }
    const uint8_t *spectral = body.data + body.size - 3;
    return spectral[0] == 0 && spectral[1] == 63 && spectral[2] == 0 && lay_out_mcus(header);
}

static bool parse_segment(span segment, jpeg_header *header) {
    int marker = segment.data[1];
    span body = body_of(segment);
    switch (marker) {
    case SOF0:
    case SOF1:
    case SOF2:
        return parse_frame(segment, header);
    case DHT:
        return parse_huffman_tables(body, header);
    case DRI:
        if (body.size != 2) return false;
        header->restart_interval = (uint32_t)read_u16(body.data);
        return true;
    case DQT:
    case APP0: /* JFIF and Adobe segments decide between YCbCr and RGB */
    case APP14:
        if (header->kept_count == MAX_KEPT_SEGMENTS) return false;
        header->kept[header->kept_count++] = segment;
        return true;
    default:
        return marker == COM || (marker > APP0 && marker <= APP15);
    }
}

bool parse_header(span file, jpeg_header *header) {
    memset(header, 0, sizeof *header);
    if (file.size < 2 || file.data[0] != 0xFF || file.data[1] != SOI) return false;
    for (size_t at = 2; file.size - at >= SEGMENT_PREFIX && file.data[at] == 0xFF;) {
        span segment = {file.data + at, 2 + (size_t)read_u16(file.data + at + 2)};
        if (segment.size < SEGMENT_PREFIX || segment.size > file.size - at) return false;
        at += segment.size;
        if (segment.data[1] == SOS) {
            if (!header->frame.data) return false;
            header->scan_header = segment;
            header->scan = (span){file.data + at, file.size - at};
            header->cuttable = scan_is_cuttable(body_of(segment), header);
            return true;
        }
        if (!parse_segment(segment, header)) return false;
    }
    return false;
}
