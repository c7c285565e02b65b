/* Decoding one Huffman stream waits on each table look-up in turn. The index makes the rows of MCUs independent, so
   LANES of them are decoded in step, without branches, which keeps the CPU busy. */
#include "cut.h"

#include <stdlib.h>

#include "progressive.h"
#include "scan.h"
#include "stuffing.h"

enum {
    LANES = 4, /* more would not fit in x86-64's registers */
    STATES_PER_BLOCK = 2 * BLOCK_SIZE,
};

/* How far an MCU is decoded. Adding a symbol's advance to `base` gives the next state: those past a block's end stand
   for the next block's start, and no sum leaves the block's states, as both terms are at most BLOCK_SIZE. */
typedef struct state {
    const huffman_table *table; /* for the next symbol; NULL when the MCU is complete */
    const struct state *base;
    size_t slot; /* where the symbol that led here goes */
} state;

/* What a step needs, apart from the rest so that it can live in registers. */
typedef struct {
    size_t bit;
    const state *at;
    int16_t *output;
} reader;

typedef struct {
    size_t first_byte, end_bit; /* its row's place in `bytes` */
    uint32_t mcu, first_wanted, end, next_restart;
    size_t first_output; /* the number of `first_wanted` in the box */
    int dc[MAX_COMPONENTS];
    bool idle;
} lane;

typedef struct {
    const jpeg_header *header;
    const seek_index *index;
    mcu_box box;
    int16_t *coefficients;
    uint32_t next_row;
    size_t longest_row; /* in stored bytes */
    int busy_lanes;
    bool failed;
    lane lanes[LANES];
    huffman_tables tables;
    state states[MAX_BLOCKS_IN_MCU * STATES_PER_BLOCK];
    int16_t discarded[MAX_BLOCKS_IN_MCU * BLOCK_STRIDE];
    uint8_t bytes[];
} cutter;

static void build_states(cutter *self) {
    const jpeg_header *header = self->header;
    for (int block = 0; block < header->blocks_in_mcu; block++) {
        state *own = &self->states[block * STATES_PER_BLOCK];
        int component = header->block_component[block];
        size_t first_slot = (size_t)block * BLOCK_STRIDE;
        own[0] = (state){self->tables.dc[component], own, 0};
        for (int count = 1; count < BLOCK_SIZE; count++)
            own[count] = (state){self->tables.ac[component], own + count, first_slot + coefficient_offset(count - 1)};
        /* An end of block stores its zero in the last coefficient. So does libjpeg with a run past the end. */
        bool last = block + 1 == header->blocks_in_mcu;
        state next = {last ? NULL : self->tables.dc[header->block_component[block + 1]], own + STATES_PER_BLOCK,
                      first_slot + coefficient_offset(BLOCK_SIZE - 1)};
        for (int count = BLOCK_SIZE; count < STATES_PER_BLOCK; count++) own[count] = next;
    }
}

/* The stored bytes between the checkpoints around these MCUs; none if those make no sense. */
static span bytes_of(const jpeg_header *header, const seek_index *index, uint32_t first_mcu, uint32_t end_mcu) {
    uint32_t before = first_mcu / index->spacing, after = (end_mcu - 1) / index->spacing + 1;
    size_t first = checkpoint_bit(index->checkpoints[before]) / 8, end = header->scan.size;
    /* Two more: the byte that the next MCU may share, and its stuffed zero. */
    if (after < checkpoint_count(header, index->spacing)) end = checkpoint_bit(index->checkpoints[after]) / 8 + 2;
    return first < end && end <= header->scan.size ? (span){header->scan.data + first, end - first} : (span){NULL, 0};
}

/* Gives the lane the next row. False if there is none. */
static bool take_row(cutter *self, lane *own) {
    if (self->next_row == self->box.bottom) return false;
    uint32_t row = self->next_row++;
    own->first_wanted = row * self->header->mcus_across + self->box.left;
    own->end = row * self->header->mcus_across + self->box.right;
    own->first_output = (size_t)(row - self->box.top) * (self->box.right - self->box.left);
    return true;
}

/* Gives the lane half of what the busiest one has left, from a checkpoint on. False if that is too little. */
static bool take_half(cutter *self, lane *own) {
    lane *busiest = own;
    for (lane *other = self->lanes; other < self->lanes + LANES; other++)
        if (other->end - other->mcu > busiest->end - busiest->mcu) busiest = other;
    uint32_t spacing = self->index->spacing, middle = (busiest->mcu + busiest->end + spacing) / 2 / spacing * spacing;
    if (middle <= busiest->mcu || middle <= busiest->first_wanted || middle >= busiest->end) return false;
    own->first_wanted = middle;
    own->end = busiest->end;
    own->first_output = busiest->first_output + (middle - busiest->first_wanted);
    busiest->end = middle;
    return true;
}

/* Goes to the checkpoint before the lane's first MCU. */
static bool seek(cutter *self, lane *own, size_t *bit) {
    uint32_t interval = self->header->restart_interval;
    span rest = bytes_of(self->header, self->index, own->first_wanted, own->end);
    if (rest.size > self->longest_row) return false; /* only if the checkpoints do not rise */
    size_t end = own->first_byte;
    while (rest.size) {
        stretch next = next_stretch(&rest);
        memcpy(self->bytes + end, next.data.data, next.data.size);
        end += next.data.size;
        if (next.ending == EOI) break;
    }
    own->end_bit = end * 8;
    own->mcu = own->first_wanted - own->first_wanted % self->index->spacing;
    own->next_restart = interval ? (own->mcu + interval - 1) / interval * interval : UINT32_MAX;
    uint64_t checkpoint = self->index->checkpoints[own->mcu / self->index->spacing];
    for (int component = 0; component < MAX_COMPONENTS; component++)
        own->dc[component] = checkpoint_dc(checkpoint, component);
    *bit = own->first_byte * 8 + checkpoint_bit(checkpoint) % 8;
    return end > own->first_byte;
}

/* Starts the lane's MCU, or more work if its own is done. With none left, it decodes anything until all are done. */
static inline reader begin_mcu(cutter *self, lane *own, size_t bit) {
    if (own->mcu == own->end && !own->idle) {
        own->idle = !take_row(self, own) && !take_half(self, own);
        if (own->idle) self->busy_lanes--;
        else if (!seek(self, own, &bit)) self->failed = true;
    }
    if (own->idle) return (reader){own->first_byte * 8, self->states, self->discarded};
    if (own->mcu == own->next_restart) {
        own->next_restart += self->header->restart_interval;
        memset(own->dc, 0, sizeof own->dc);
        bit = (bit + 7) & ~(size_t)7;
    }
    if (own->mcu < own->first_wanted) return (reader){bit, self->states, self->discarded + 2 * (1 + own - self->lanes)};
    size_t number = own->first_output + (own->mcu - own->first_wanted);
    return (reader){bit, self->states, self->coefficients + mcu_offset(self->header, number)};
}

static __attribute__((noinline)) reader next_mcu(cutter *self, lane *own, size_t bit, int16_t *output) {
    if (!own->idle) {
        self->failed |= bit > own->end_bit;
        for (int block = 0; block < self->header->blocks_in_mcu; block++) {
            int *predictor = &own->dc[self->header->block_component[block]];
            *predictor = output[block * BLOCK_STRIDE] = (int16_t)(*predictor + output[block * BLOCK_STRIDE]);
        }
        own->mcu++;
    }
    return begin_mcu(self, own, bit);
}

static __attribute__((noinline)) symbol rare_symbol(cutter *self, lane *own, const state *at, uint64_t window) {
    symbol found = find_long_symbol(at->table, window);
    if (found.bits) return found;
    self->failed |= !own->idle;
    return (symbol){1, BLOCK_SIZE, 0};
}

static void decode_rows(cutter *self) {
    reader readers[LANES];
    for (int number = 0; number < LANES; number++) readers[number] = begin_mcu(self, &self->lanes[number], 0);
    while (true) {
        int16_t values[LANES];
#pragma GCC unroll 8
        for (int number = 0; number < LANES; number++) {
            reader *now = &readers[number];
            if (__builtin_expect(!now->at->table, 0)) {
                *now = next_mcu(self, &self->lanes[number], now->bit, now->output);
                if (self->failed || !self->busy_lanes) return;
            }
            uint64_t window = peek(self->bytes, now->bit);
            const symbol *found = &now->at->table->by_window[window >> (64 - WINDOW_BITS)];
            size_t bits = found->bits, advance = found->advance;
            uint16_t bias = found->bias;
            if (__builtin_expect(!bits, 0)) {
                symbol rare = rare_symbol(self, &self->lanes[number], now->at, window);
                bits = rare.bits, advance = rare.advance, bias = rare.bias;
            }
            now->bit += bits;
            now->at = now->at->base + advance;
            values[number] = value_of(window, bits, bias);
        }
        /* Last, because a store's address is known late. Where loads may not overtake such a store, as in many virtual
           machines, each lane would wait for the one before it. */
#pragma GCC unroll 8
        for (int number = 0; number < LANES; number++)
            readers[number].output[readers[number].at->slot] = values[number];
    }
}

static bool cut_box(const jpeg_header *header, const seek_index *index, mcu_box box, int16_t *coefficients) {
    size_t longest = 0;
    for (uint32_t row = box.top; row < box.bottom; row++) {
        uint32_t start = row * header->mcus_across;
        size_t size = bytes_of(header, index, start + box.left, start + box.right).size;
        if (size > longest) longest = size;
    }
    size_t room = longest + SCAN_PADDING;
    cutter *self = malloc(sizeof *self + LANES * room);
    if (!self) return false;
    self->header = header;
    self->index = index;
    self->box = box;
    self->coefficients = coefficients;
    self->next_row = box.top;
    self->longest_row = longest;
    self->busy_lanes = LANES;
    self->failed = !build_huffman_tables(header, &self->tables);
    if (!self->failed) {
        for (size_t number = 0; number < LANES; number++) self->lanes[number] = (lane){.first_byte = number * room};
        memset(self->bytes, 0, LANES * room);
        memset(coefficients, 0, coefficient_bytes(header, box));
        build_states(self);
        decode_rows(self);
    }
    bool succeeded = !self->failed;
    free(self);
    return succeeded;
}

bool cut(const uint8_t *file, size_t file_size, const uint8_t *index, size_t index_size, int16_t *output,
         size_t output_bytes, size_t left, size_t top, size_t right, size_t bottom) {
    jpeg_header header;
    if (!parse_header((span){file, file_size}, &header)) return false;
    if (!(header.cuttable || header.progressive) || left >= right || right > header.mcus_across) return false;
    if (top >= bottom || bottom > header.mcu_count / header.mcus_across) return false;
    mcu_box box = {(uint32_t)left, (uint32_t)top, (uint32_t)right, (uint32_t)bottom};
    if (coefficient_bytes(&header, box) > output_bytes) return false;
    if (header.progressive) return cut_progressive(&header, box, output);
    const seek_index *checked = as_index((span){index, index_size}, &header);
    return checked && cut_box(&header, checked, box, output);
}
