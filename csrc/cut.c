#include "cut.h"

#include <stdlib.h>

#include "index.h"

enum {
    /* libjpeg-turbo takes its fast Huffman path only while this many bytes for each block of an MCU remain. */
    FAST_PATH_BYTES_PER_BLOCK = 512,
    /* A run's first MCU gets new DC differences, each at most a 16-bit code and a 12-bit value. */
    MAX_GROWTH_PER_RUN = MAX_COMPONENTS * 4,
    MAX_TABLE_SEGMENT = 5 + MAX_CODE_BITS + 256,
};

/* A DC table that can express any difference: an optimised one has only the categories that its file uses. */
typedef struct {
    huffman_spec spec;
    uint16_t code[MAX_DC_CATEGORY + 1];
    uint8_t code_bits[MAX_DC_CATEGORY + 1];
} dc_encoder;

typedef struct {
    uint8_t *bytes; /* has 8 bytes of slack, as every write stores a whole word */
    size_t bit, bit_capacity;
    uint64_t unfinished; /* the bits of the last, partial byte, highest first */
} bit_writer;

typedef struct {
    const scan *source;
    span index;
    dc_encoder encoders[TABLE_SLOTS];
    bit_writer output;
    int written_dc[MAX_COMPONENTS];
    cursor at;
} cutter;

/* Missing categories become the last 16-bit codes, which leaves every other code as it is. */
static bool build_dc_encoder(const huffman_table *table, dc_encoder *encoder) {
    *encoder = (dc_encoder){.spec = *table->spec};
    huffman_spec *spec = &encoder->spec;
    for (int category = 0; category <= MAX_DC_CATEGORY; category++) {
        const uint8_t *found = memchr(spec->symbols, category, (size_t)spec->symbol_count);
        if (!found) {
            if (spec->symbol_count >= 255) return false;
            spec->counts[MAX_CODE_BITS]++;
            spec->symbols[spec->symbol_count] = (uint8_t)category;
            found = &spec->symbols[spec->symbol_count++];
        }
        int position = (int)(found - spec->symbols), bits = MAX_CODE_BITS;
        while (table->first_symbol[bits] > position) bits--;
        uint32_t code = table->first_code[bits] + (uint32_t)(position - table->first_symbol[bits]);
        if (code >= 0xFFFF) return false; /* the all-ones code is reserved */
        encoder->code[category] = (uint16_t)code;
        encoder->code_bits[category] = (uint8_t)bits;
    }
    return true;
}

/* Appends the highest `count` bits of `window`, at most 56. The caller has checked the capacity. */
static inline void put_bits(bit_writer *output, uint64_t window, size_t count) {
    size_t used = output->bit & 7;
    uint64_t word = output->unfinished | (window & ~(UINT64_MAX >> count)) >> used, stored = big_endian(word);
    memcpy(output->bytes + (output->bit >> 3), &stored, sizeof stored);
    output->unfinished = word << ((used + count) & ~(size_t)7);
    output->bit += count;
}

static bool copy_bits(cutter *self, uint32_t from, uint32_t to) {
    bit_writer output = self->output; /* a local, so that the stores cannot alias it */
    const uint8_t *bytes = self->source->bytes;
    if (to < from || to - from > output.bit_capacity - output.bit) return false;
    for (; to - from > 56; from += 56) put_bits(&output, peek(bytes, from), 56);
    put_bits(&output, peek(bytes, from), to - from);
    self->output = output;
    return true;
}

static bool put_dc(cutter *self, int component) {
    const dc_encoder *encoder = &self->encoders[self->source->header->dc_slot[component]];
    int difference = self->at.dc[component] - self->written_dc[component];
    int category = difference ? 32 - __builtin_clz((unsigned)abs(difference)) : 0;
    if (category > MAX_DC_CATEGORY) return false;
    size_t count = encoder->code_bits[category] + (size_t)category;
    if (count > self->output.bit_capacity - self->output.bit) return false;
    uint64_t value = (uint64_t)(difference < 0 ? difference + (1 << category) - 1 : difference);
    put_bits(&self->output, ((uint64_t)encoder->code[category] << category | value) << (64 - count), count);
    return true;
}

/* Copies MCUs that have no restart between them. Only each component's first DC difference changes. */
static bool copy_run(cutter *self, uint32_t first, uint32_t end) {
    const scan *source = self->source;
    const uint8_t *components = source->header->block_component;
    cursor *at = &self->at;
    if (!seek(source, self->index, first, at) || !take_restart(source, at)) return false;
    uint32_t copied = at->bit;
    for (int block = 0; block < source->header->blocks_in_mcu; block++) {
        int component = components[block];
        uint32_t block_start = at->bit;
        if (!read_dc(source, component, &at->bit, &at->dc[component])) return false;
        if (block == 0 || component != components[block - 1]) {
            if (!copy_bits(self, copied, block_start) || !put_dc(self, component)) return false;
            copied = at->bit;
        }
        if (!skip_ac(source, component, &at->bit)) return false;
    }
    at->mcu++;
    if (!seek(source, self->index, end, at)) return false;
    memcpy(self->written_dc, at->dc, sizeof at->dc);
    return copy_bits(self, copied, at->bit);
}

static bool copy_mcus(cutter *self, box mcus) {
    const jpeg_header *header = self->source->header;
    uint32_t interval = header->restart_interval ? header->restart_interval : header->mcu_count;
    for (int row = mcus.top; row < mcus.bottom; row++) {
        uint32_t row_start = (uint32_t)row * header->mcus_across, row_end = row_start + (uint32_t)mcus.right;
        for (uint32_t first = row_start + (uint32_t)mcus.left, end; first < row_end; first = end) {
            end = (first / interval + 1) * interval;
            if (end > row_end) end = row_end;
            if (!copy_run(self, first, end)) return false;
        }
    }
    put_bits(&self->output, UINT64_MAX, -self->output.bit & 7); /* the capacity is whole bytes */
    return true;
}

static uint8_t *put_bytes(uint8_t *to, const uint8_t *from, size_t size) { return (uint8_t *)memcpy(to, from, size) + size; }

static uint8_t *put_u16(uint8_t *to, int value) {
    return put_bytes(to, (uint8_t[]){(uint8_t)(value >> 8), (uint8_t)value}, 2);
}

static uint8_t *put_table(uint8_t *to, int class_and_slot, const huffman_spec *spec) {
    to = put_u16(put_u16(to, 0xFF00 | DHT), 3 + MAX_CODE_BITS + spec->symbol_count);
    *to++ = (uint8_t)class_and_slot;
    return put_bytes(put_bytes(to, spec->counts + 1, MAX_CODE_BITS), spec->symbols, (size_t)spec->symbol_count);
}

/* At most doubles the size. */
static uint8_t *put_stuffed(uint8_t *to, const uint8_t *from, const uint8_t *end) {
    for (const uint8_t *escape; (escape = memchr(from, 0xFF, (size_t)(end - from))); from = escape + 1) {
        to = put_bytes(to, from, (size_t)(escape + 1 - from));
        *to++ = 0;
    }
    return put_bytes(to, from, (size_t)(end - from));
}

static span assemble(const cutter *self, box covered) {
    const jpeg_header *header = self->source->header;
    size_t scan_size = self->output.bit / 8, padding = FAST_PATH_BYTES_PER_BLOCK * (size_t)header->blocks_in_mcu;
    size_t capacity = 4 + header->frame.size + 2 * MAX_COMPONENTS * MAX_TABLE_SEGMENT + header->scan_header.size +
                      2 * scan_size + padding;
    for (int kept = 0; kept < header->kept_count; kept++) capacity += header->kept[kept].size;
    uint8_t *file = malloc(capacity);
    if (!file) return (span){NULL, 0};

    uint8_t *to = put_u16(file, 0xFF00 | SOI);
    for (int kept = 0; kept < header->kept_count; kept++)
        to = put_bytes(to, header->kept[kept].data, header->kept[kept].size);
    uint8_t *frame = to;
    to = put_bytes(to, header->frame.data, header->frame.size);
    put_u16(put_u16(frame + 5, covered.bottom - covered.top), covered.right - covered.left);
    for (int component = 0; component < header->components; component++) {
        int dc = header->dc_slot[component], ac = header->ac_slot[component];
        to = put_table(put_table(to, dc, &self->encoders[dc].spec), 0x10 | ac, &header->ac[ac]);
    }
    to = put_bytes(to, header->scan_header.data, header->scan_header.size);
    to = put_u16(put_stuffed(to, self->output.bytes, self->output.bytes + scan_size), 0xFF00 | EOI);
    memset(to, 0, padding);
    return (span){file, (size_t)(to - file) + padding};
}

static int clamp(int value, int highest) { return value < 0 ? 0 : value > highest ? highest : value; }

static box mcus_covering(const jpeg_header *header, box wanted) {
    /* Upsampling reads one neighbouring chroma sample. */
    int across = header->upsampled_across, down = header->upsampled_down;
    box mcus = {clamp(wanted.left - across, header->width) / header->mcu_width,
                clamp(wanted.top - down, header->height) / header->mcu_height,
                (clamp(wanted.right + across, header->width) - 1) / header->mcu_width + 1,
                (clamp(wanted.bottom + down, header->height) - 1) / header->mcu_height + 1};
    /* libjpeg upsamples an image of at most 4 pixels' width by another method. */
    if (mcus.left > 0 && header->width - mcus.left * header->mcu_width <= 4) mcus.left--;
    return mcus;
}

span cut_jpeg(const jpeg_header *header, span index, box wanted, box *covered) {
    span file = {NULL, 0};
    if (!index_fits(index, header)) return file;
    box mcus = mcus_covering(header, wanted);
    *covered = (box){mcus.left * header->mcu_width, mcus.top * header->mcu_height,
                     clamp(mcus.right * header->mcu_width, header->width),
                     clamp(mcus.bottom * header->mcu_height, header->height)};
    scan *source = open_scan(header, scan_bytes_before(index, (uint32_t)mcus.bottom * header->mcus_across));
    if (!source) return file;

    size_t runs = (size_t)(mcus.bottom - mcus.top) + source->restart_count;
    size_t capacity = source->bit_count / 8 + runs * MAX_GROWTH_PER_RUN;
    cutter self = {.source = source, .index = index, .output = {malloc(capacity + 8), 0, capacity * 8, 0}};
    bool ready = self.output.bytes != NULL;
    for (int component = 0; ready && component < header->components; component++)
        ready = build_dc_encoder(source->dc[component], &self.encoders[header->dc_slot[component]]);
    if (ready && copy_mcus(&self, mcus)) file = assemble(&self, *covered);
    free(self.output.bytes);
    close_scan(source);
    return file;
}
