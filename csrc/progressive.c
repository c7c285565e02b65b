#include "progressive.h"

#include <stdlib.h>

#include "scan.h"
#include "stuffing.h"

enum {
    MAX_SCANS = 100, /* encoders write about ten, and each costs a pass over the image */
    MAX_SHIFT = 13,
    MAX_MAGNITUDE_BITS = 14, /* a value then fits 16 bits when it is shifted and refined, so none wraps round to zero */
    USUAL_RUN = 4,
    NOT_SEEN = -1,
};

typedef int16_t eight_values __attribute__((vector_size(16), aligned(2)));

typedef struct {
    jpeg_header header; /* with the tables and the restart interval of the present scan */
    scan_header scan;
    mcu_box box;
    int16_t *coefficients; /* until the end, each block is together, in the file's order */
    uint64_t *nonzero;     /* for each block, in the order of a baseline file: a bit for each coefficient */
    int8_t shifts[MAX_COMPONENTS][BLOCK_SIZE]; /* of each coefficient's latest scan */
    huffman_table tables[MAX_COMPONENTS];      /* for the scan's components */
    span rest;                                 /* of the file */
    int marker;                                /* which ended the restart interval in `bytes` */
    uint8_t *bytes;
    size_t bit, end_bit;
    int empty_blocks; /* still to come in a run of them */
    int dc[MAX_COMPONENTS];
    eight_values ranks[256]; /* by a byte of `nonzero`: 0x80 for its first coefficient, 0x40 for its second ... */
} decoder;

/* Unstuffs the next restart interval. */
static void begin_interval(decoder *self) {
    size_t size = 0;
    do {
        stretch next = next_stretch(&self->rest);
        memcpy(self->bytes + size, next.data.data, next.data.size);
        size += next.data.size;
        self->marker = next.ending;
    } while (self->marker == STUFFED_BYTE);
    self->bit = 0;
    self->end_bit = size * 8;
    self->empty_blocks = 0;
    memset(self->dc, 0, sizeof self->dc);
}

static inline bool read_dc(decoder *self, int place_in_scan, int16_t *block) {
    uint64_t window = peek(self->bytes, self->bit);
    if (self->scan.previous_shift) {
        self->bit++;
        if (block) *block |= (int16_t)(window >> 63 << self->scan.shift);
        return true;
    }
    symbol found = find_symbol(&self->tables[place_in_scan], window);
    int value = self->dc[place_in_scan] += value_of(window, found.bits, found.bias);
    self->bit += found.bits;
    if (block) *block = (int16_t)(value * (1 << self->scan.shift));
    return found.bits && abs(value) < 1 << MAX_MAGNITUDE_BITS;
}

/* Moves on, and returns a window with room for any symbol. It is read from the old position, which was known earlier. */
static inline uint64_t skip(const uint8_t *bytes, size_t *bit, size_t count) {
    uint64_t window = peek(bytes, *bit);
    *bit += count;
    return __builtin_expect(count <= 57 - MAX_SYMBOL_BITS, 1) ? window << count : peek(bytes, *bit);
}

static inline __attribute__((always_inline)) bool read_first_ac(decoder *self, uint64_t *nonzero, int16_t *block) {
    const uint8_t *bytes = self->bytes;
    size_t bit = self->bit;
    uint64_t seen = *nonzero, window = peek(bytes, bit);
    int index = self->scan.first - 1, last = self->scan.last, scale = 1 << self->scan.shift;
    while (index < last) {
        symbol found = find_symbol(self->tables, window);
        int value = value_of(window, found.bits, found.bias);
        window = skip(bytes, &bit, found.bits);
        index += found.advance;
        if (index > last || !found.bits) {
            if (found.advance != BLOCK_SIZE) return false;
            self->empty_blocks = value - 1;
            break;
        }
        seen |= (uint64_t)(value != 0) << index;
        if (block) block[index] = (int16_t)(value * scale);
    }
    self->bit = bit;
    *nonzero = seen;
    return true;
}

/* Appends up to 63 bits to `before`. */
static inline uint64_t with_bits(uint64_t before, const uint8_t *bytes, size_t bit, size_t count) {
    uint64_t window = peek(bytes, bit);
    if (__builtin_expect(count > 57, 0)) window |= peek(bytes, bit + 32) >> 32;
    return before << count | window >> 1 >> (63 - count);
}

/* `corrections` has a bit for each of the `older` coefficients, the last one lowest: whether it grows by a step. */
static inline void correct(const decoder *self, uint64_t older, uint64_t corrections, int16_t *block) {
    if (!corrections) return;
    corrections <<= 64 - __builtin_popcountll(older);
    int16_t step = (int16_t)(1 << self->scan.shift);
    for (eight_values *values = (eight_values *)block; values < (eight_values *)(block + BLOCK_SIZE); values++) {
        eight_values growth = ((self->ranks[older & 255] & (int16_t)(corrections >> 56)) != 0) & step;
        eight_values is_negative = *values < 0;
        *values += (growth ^ is_negative) - is_negative;
        corrections <<= __builtin_popcountll(older & 255);
        older >>= 8;
    }
}

/* A symbol places a new coefficient after a run of zeros. The older ones on the way follow it, with one bit each. */
static inline __attribute__((always_inline)) bool refine_ac(decoder *self, uint64_t *nonzero, int16_t *block) {
    const uint8_t *bytes = self->bytes;
    size_t bit = self->bit;
    uint64_t band = (UINT64_MAX >> (63 - self->scan.last)) & (UINT64_MAX << self->scan.first);
    uint64_t older = *nonzero & band, zeros = ~older & band, ahead = older, corrections = 0, added = 0;
    uint64_t window = peek(bytes, bit);
    int step = 1 << self->scan.shift;
    bool has_symbols = !self->empty_blocks;
    if (!has_symbols) self->empty_blocks--;
    while (has_symbols && (zeros | ahead)) {
        symbol found = find_symbol(self->tables, window);
        int value = value_of(window, found.bits, found.bias);
        if (found.advance == BLOCK_SIZE) {
            self->empty_blocks = value - 1;
            bit += found.bits;
            break;
        }
#pragma GCC unroll 8
        for (int run = 1; run < USUAL_RUN; run++) zeros &= zeros - (found.advance > run); /* without a branch */
        for (int run = USUAL_RUN; run < found.advance; run++) zeros &= zeros - 1;
        if (!zeros || !found.bits) return false;
        uint64_t place = zeros & -zeros;
        size_t passed = (size_t)__builtin_popcountll(ahead & (place - 1));
        if (block) {
            corrections = with_bits(corrections, bytes, bit + found.bits, passed);
            block[__builtin_ctzll(place)] = (int16_t)(value * step);
        }
        window = skip(bytes, &bit, found.bits + passed);
        added |= place & -(uint64_t)(value & 1);
        zeros ^= place;
        ahead &= -place;
    }
    size_t passed = (size_t)__builtin_popcountll(ahead);
    if (block) correct(self, older, with_bits(corrections, bytes, bit, passed), block);
    self->bit = bit + passed;
    *nonzero |= added;
    return true;
}

static inline __attribute__((always_inline)) bool read_block(decoder *self, int place_in_scan, uint32_t column,
                                                             uint32_t row, int block_in_mcu) {
    const jpeg_header *header = &self->header;
    bool is_first_ac = self->scan.first && !self->scan.previous_shift;
    if (is_first_ac && self->empty_blocks) {
        self->empty_blocks--;
        return true;
    }
    mcu_box box = self->box;
    int16_t *block = NULL;
    if (row >= box.top && row < box.bottom && column >= box.left && column < box.right) {
        size_t number = (size_t)(row - box.top) * (box.right - box.left) + (column - box.left);
        block = self->coefficients + mcu_offset(header, number - number % GROUP_MCUS) + block_in_mcu * BLOCK_STRIDE +
                number % GROUP_MCUS * BLOCK_SIZE;
    }
    if (!self->scan.first) return read_dc(self, place_in_scan, block);
    size_t mcu = (size_t)row * header->mcus_across + column;
    uint64_t *nonzero = &self->nonzero[mcu * (size_t)header->blocks_in_mcu + (size_t)block_in_mcu];
    /* Apart, so that the compiler makes a loop without stores for the blocks outside. */
    if (!block) return is_first_ac ? read_first_ac(self, nonzero, NULL) : refine_ac(self, nonzero, NULL);
    return is_first_ac ? read_first_ac(self, nonzero, block) : refine_ac(self, nonzero, block);
}

static bool restart(decoder *self, uint32_t number) {
    if (self->marker != RST0 + (int)(number & 7) || (self->bit + 7) / 8 * 8 != self->end_bit) return false;
    begin_interval(self);
    return true;
}

/* A scan of luma alone goes by rows of its own blocks, and leaves out those that only fill an MCU. */
static inline __attribute__((always_inline)) bool read_units(decoder *self) {
    const jpeg_header *header = &self->header;
    const scan_header *scan = &self->scan;
    int luma_blocks = header->luma_across * header->luma_down;
    bool by_blocks = scan->count == 1 && scan->components[0] == 0;
    uint32_t across_bits = by_blocks && header->luma_across == 2, down_bits = by_blocks && header->luma_down == 2;
    uint32_t columns = by_blocks ? (uint32_t)(header->width + 7) / 8 : header->mcus_across;
    uint32_t rows = by_blocks ? (uint32_t)(header->height + 7) / 8 : header->mcu_count / header->mcus_across;
    /* Damage below the box changes nothing in it. In the first DC scan it could make libjpeg give up. */
    uint32_t needed_rows = scan->first || scan->previous_shift ? self->box.bottom << down_bits : rows;
    uint32_t restarts = 0, until_restart = header->restart_interval ? header->restart_interval : UINT32_MAX;
    begin_interval(self);
    for (uint32_t y = 0; y < rows && y < needed_rows; y++) {
        for (uint32_t x = 0; x < columns; x++, until_restart--) {
            if (!until_restart) {
                if (!restart(self, restarts++)) return false;
                until_restart = header->restart_interval;
            }
            for (int place = 0; place < scan->count; place++) {
                int component = scan->components[place];
                int block = component ? luma_blocks + component - 1 : (int)((y & down_bits) * 2 + (x & across_bits));
                for (int end = component || by_blocks ? block + 1 : luma_blocks; block < end; block++)
                    if (!read_block(self, place, x >> across_bits, y >> down_bits, block)) return false;
            }
            if (self->bit > self->end_bit) return false;
        }
    }
    /* Markers must be in order below the box too, or libjpeg could lose its way to the next scan. */
    for (; header->restart_interval && self->marker == RST0 + (int)(restarts & 7); restarts++) begin_interval(self);
    return true;
}

static WITH_BIT_INSTRUCTIONS bool read_units_faster(decoder *self) { return read_units(self); }

/* Whether the scan is a valid next step for all of its coefficients. It is then noted. */
static bool note_progress(decoder *self) {
    const scan_header *scan = &self->scan;
    bool is_band = scan->first ? scan->count == 1 && scan->first <= scan->last && scan->last < BLOCK_SIZE : !scan->last;
    if (!is_band || scan->shift > MAX_SHIFT || (scan->previous_shift && scan->shift != scan->previous_shift - 1))
        return false;
    for (int place = 0; place < scan->count; place++) {
        int8_t *shifts = self->shifts[scan->components[place]];
        if (scan->first && shifts[0] == NOT_SEEN) return false;
        for (int index = scan->first; index <= scan->last; index++) {
            if (shifts[index] != (scan->previous_shift ? scan->previous_shift : NOT_SEEN)) return false;
            shifts[index] = (int8_t)scan->shift;
        }
    }
    return true;
}

static bool build_tables(decoder *self) {
    const scan_header *scan = &self->scan;
    if (scan->first) {
        const huffman_spec *spec = &self->header.ac[scan->ac_slots[0]];
        int most_bits = scan->previous_shift ? 1 : MAX_MAGNITUDE_BITS - scan->shift;
        for (int position = 0; position < spec->symbol_count; position++)
            if ((spec->symbols[position] & 15) > most_bits) return false;
        return build_table(spec, PROGRESSIVE_AC, self->tables);
    }
    for (int place = 0; place < scan->count && !scan->previous_shift; place++)
        if (!build_table(&self->header.dc[scan->dc_slots[place]], DC, &self->tables[place])) return false;
    return true;
}

static bool read_scans(decoder *self) {
    for (int count = 0; count < MAX_SCANS; count++) {
        if (!parse_next_scan(&self->rest, &self->header, &self->scan) || !note_progress(self) || !build_tables(self))
            return false;
        if (!(HAS_BIT_INSTRUCTIONS ? read_units_faster(self) : read_units(self)) || self->marker < 0) return false;
        if (self->marker == EOI) {
            static const int8_t COMPLETE[MAX_COMPONENTS][BLOCK_SIZE];
            return !memcmp(self->shifts, COMPLETE, (size_t)self->header.components * BLOCK_SIZE);
        }
        self->rest = (span){self->rest.data - 2, self->rest.size + 2}; /* back to the marker */
    }
    return false;
}

static void build_ranks(eight_values *ranks) {
    for (int bits = 1; bits < 256; bits++) {
        int lowest = __builtin_ctz((unsigned)bits);
        ranks[bits] = ranks[bits & (bits - 1)] >> 1;
        ranks[bits][lowest] = 0x80;
    }
}

/* From GROUP_MCUS blocks in the file's order to the layout that the inverse DCT reads. */
static void interleave(int16_t *group) {
    int16_t blocks[GROUP_MCUS][BLOCK_SIZE];
    memcpy(blocks, group, sizeof blocks);
    for (int index = 0; index < BLOCK_SIZE; index++) {
        int16_t *values = group + coefficient_offset(index);
        for (int mcu = 0; mcu < GROUP_MCUS; mcu++) values[2 * mcu] = blocks[mcu][index];
    }
}

bool cut_progressive(const jpeg_header *header, mcu_box box, int16_t *coefficients) {
    /* A block takes at least one bit, so a header cannot make us fill memory for blocks that are not there. */
    if (header->scan.size > MAX_SCAN_BYTES || header->mcu_count / 8 > header->scan.size) return false;
    size_t blocks = (size_t)box.bottom * header->mcus_across * (size_t)header->blocks_in_mcu;
    decoder *self = calloc(1, sizeof *self + blocks * sizeof(uint64_t) + header->scan.size + SCAN_PADDING);
    if (!self) return false;
    self->header = *header;
    self->box = box;
    self->coefficients = memset(coefficients, 0, coefficient_bytes(header, box));
    self->nonzero = (uint64_t *)(self + 1);
    self->bytes = (uint8_t *)(self->nonzero + blocks);
    self->rest = header->scan;
    memset(self->shifts, NOT_SEEN, sizeof self->shifts);
    build_ranks(self->ranks);
    bool succeeded = read_scans(self);
    free(self);
    size_t count = succeeded ? coefficient_bytes(header, box) / sizeof(int16_t) : 0;
    for (size_t at = 0; at < count; at += BLOCK_STRIDE) interleave(coefficients + at);
    return succeeded;
}
