#include "stage.h"

#include "huffman.h"
#include "index.h"
#include "stuffing.h"

enum {
    /* Keeps bit positions, and the sums that one thread makes of a survey, small. */
    MAX_STAGED_BYTES = 64 << 20,
    /* One thread decodes from each checkpoint, so an index with hardly any would hold up the GPU. */
    MAX_BYTES_PER_CHECKPOINT = 1 << 16,
    SEARCH_BYTES = 256,
};

static bool copy_codes(const huffman_spec *spec, bool is_dc, code_table *table) {
    if (!is_valid_table(spec, is_dc)) return false;
    u32 code = 0;
    for (int bits = 1, position = 0; bits <= MAX_CODE_BITS; position += spec->counts[bits++], code <<= 1) {
        table->offset[bits] = position - (int)code;
        code += spec->counts[bits];
        table->limit[bits] = code << (MAX_CODE_BITS - bits);
    }
    memcpy(table->symbols, spec->symbols, sizeof table->symbols);
    return true;
}

/* Without a branch, so that the compiler makes vectors of it. Reads one more byte. */
static bool has_marker(const uint8_t *bytes) {
    uint8_t found = 0;
    for (int at = 0; at < SEARCH_BYTES; at++) found |= (uint8_t)-(bytes[at] == 0xFF) & bytes[at + 1];
    return found;
}

/* The stored bytes before the scan's first marker, if that ends the image; or else 0. */
static size_t bytes_before_end(span scan) {
    size_t skipped = 0;
    while (skipped + SEARCH_BYTES < scan.size && !has_marker(scan.data + skipped)) skipped += SEARCH_BYTES;
    for (span rest = {scan.data + skipped, scan.size - skipped};;) {
        stretch next = next_stretch(&rest);
        if (next.ending != STUFFED_BYTE) return next.ending == EOI ? (size_t)(next.data.data - scan.data) + next.data.size : 0;
    }
}

staging stage_jpeg(span file, span index, uint8_t *out) {
    const staging refused = {0, 0, 0};
    jpeg_header header;
    if (file.size > MAX_STAGED_BYTES || !parse_header(file, &header) || !header.cuttable) return refused;
    const seek_index *known = as_index(index, &header);
    if (index.size ? !known : header.restart_interval) return refused;
    size_t scan_bytes = known ? header.scan.size : bytes_before_end(header.scan);
    if (!scan_bytes || header.mcu_count / 4 > scan_bytes) return refused; /* a block takes at least two bits */
    uint32_t spacing = known ? known->spacing : spacing_for(&header, (uint32_t)scan_bytes);
    if (spacing > header.mcu_count) spacing = header.mcu_count;
    uint32_t checkpoints = checkpoint_count(&header, spacing);
    if (scan_bytes / checkpoints > MAX_BYTES_PER_CHECKPOINT) return refused;

    staged_jpeg *staged = (staged_jpeg *)out;
    int last_tables = header.components - 1;
    if (last_tables && header.dc_slot[1] == header.dc_slot[2] && header.ac_slot[1] == header.ac_slot[2]) last_tables = 1;
    for (int component = 0; component <= last_tables; component++) {
        code_table *codes = &staged->tables.codes[2 * component];
        if (!copy_codes(&header.dc[header.dc_slot[component]], true, codes)) return refused;
        if (!copy_codes(&header.ac[header.ac_slot[component]], false, codes + 1)) return refused;
    }
    memcpy(staged->tables.quantisers, header.quantisers, sizeof header.quantisers);
    staged->layout = (jpeg_layout){header.width, header.height, header.luma_across, header.luma_down, header.blocks_in_mcu,
                                   (int)header.mcus_across, (int)header.mcu_count, (int)header.restart_interval,
                                   (int)spacing, last_tables};
    staged->scan_bytes = (int)scan_bytes;
    staged->checkpoint_count = (int)checkpoints;
    staged->checkpoints_at = known ? sizeof *staged : 0;
    size_t used = sizeof *staged, header_bytes = file.size - header.scan.size;
    if (known) {
        memcpy(out + used, index.data + sizeof *known, index.size - sizeof *known);
        used += index.size - sizeof *known;
    }
    used += -header_bytes & 3; /* the scan is read in words, with one to spare */
    memcpy(out + used, file.data, file.size);
    staged->scan_at = (i64)(used + header_bytes);
    return (staging){(i64)(used + file.size + 8), (i64)used, known ? 0 : (i64)index_size(&header, spacing)};
}
