#include "survey.h"

#include <stdlib.h>

enum {
    LANES = 6,
    STEPS_PER_WINDOW = 3,
    MAX_STEP_BITS = 63 / STEPS_PER_WINDOW, /* so that a window's mark is never shifted out */
    /* Windows between checks of a lane's position. Each takes at most 8 bytes, so a round stays within SCAN_PADDING. */
    ROUND_WINDOWS = 16,
    /* A step may cover several symbols, which advance at most this far besides an end of block. Nearer than that to a
       block's end, where the block could end in mid-step, steps are single symbols. */
    MAX_LEAD = 12,
    STATES_PER_BLOCK = 2 * BLOCK_SIZE,
    STATES = MAX_BLOCKS_IN_MCU * STATES_PER_BLOCK,
};

/* Set on an MCU's first record if its walk was not completed. */
static const uint32_t UNUSABLE = 0x80000000u;

enum { FROM_DC, MANY_AC, ONE_AC, STEP_TABLES };

/* The bits that it takes, and in the high byte its advance. Zero, for a long or invalid code, stalls the lane. */
typedef uint16_t step;

static const step NO_STEPS[WINDOW_SIZE];

/* A state is a block of the MCU and a coefficient of it, so adding a step's advance gives the next one. A lane stalls in
   those past the block's end until its next window, which spares each step a branch. */
typedef struct {
    const step *steps[STATES];
    uint16_t resumed[STATES]; /* the state for the next window */
    uint8_t ends_block[STATES];
} state_table;

typedef struct {
    size_t bit, state;
    bool is_stuck;    /* its last window took no bits */
    uint32_t *record; /* where the next block's first bit goes */
    uint32_t *records, *records_end;
    uint32_t first_bit, end_bit, next_restart;
    bool finished;
    size_t whole_records; /* once finished: those that belong to whole MCUs; one more follows */
} lane;

struct survey {
    const scan *source;
    lane lanes[LANES];
    int reading_lane;
    size_t reading_record;
    uint32_t discarded[ROUND_WINDOWS + 2];
    state_table states;
    step steps[MAX_COMPONENTS][STEP_TABLES][WINDOW_SIZE];
    uint32_t records[];
};

/* For each window of `width` bits: a symbol of `table`, and what the bits after it hold if `narrower` is given. That has
   the steps for windows of each smaller width n, from element 2^n on. */
static void build_steps(const huffman_table *table, int width, const step *narrower, step *steps) {
    const uint8_t *meaning = table->spec->symbols;
    step *end = steps + (1 << width);
    for (int code_bits = 1; code_bits <= width; code_bits++) {
        for (int count = table->spec->counts[code_bits], span = 1 << (width - code_bits); count--; steps += span) {
            symbol first = outline(table, code_bits, *meaning++);
            step alone = first.bits <= MAX_STEP_BITS ? (step)(first.bits | first.advance << 8) : 0;
            if (!narrower || first.bits >= width || first.advance > MAX_LEAD) {
                for (int window = 0; window < span; window++) steps[window] = alone;
                continue;
            }
            int period = 1 << (width - first.bits); /* the value's bits do not matter */
            for (int window = 0; window < period; window++) {
                step both = alone + narrower[period + window];
                steps[window] = (both & 0xFF) <= MAX_STEP_BITS && (both >> 8) % BLOCK_SIZE <= MAX_LEAD ? both : alone;
            }
            for (; period < span; period *= 2) memcpy(steps + period, steps, (size_t)period * sizeof(step));
        }
    }
    memset(steps, 0, (size_t)(end - steps) * sizeof(step));
}

static void build_step_tables(const huffman_table *dc, const huffman_table *ac, step tables[][WINDOW_SIZE]) {
    step narrower[WINDOW_SIZE];
    for (int width = 1; width < WINDOW_BITS; width++) build_steps(ac, width, narrower, narrower + (1 << width));
    build_steps(dc, WINDOW_BITS, narrower, tables[FROM_DC]);
    build_steps(ac, WINDOW_BITS, narrower, tables[MANY_AC]);
    build_steps(ac, WINDOW_BITS, NULL, tables[ONE_AC]);
}

static void build_states(survey *self) {
    const scan *source = self->source;
    const jpeg_header *header = source->header;
    int owner[MAX_COMPONENTS]; /* the two chroma components usually share their tables */
    for (int component = 0; component < header->components; component++) {
        const huffman_table *dc = source->tables.dc[component], *ac = source->tables.ac[component];
        bool shared = component > 0 && dc == source->tables.dc[component - 1] && ac == source->tables.ac[component - 1];
        owner[component] = shared ? owner[component - 1] : component;
        if (!shared) build_step_tables(dc, ac, self->steps[component]);
    }
    /* No sum leaves its block's states: it is at most 63 before a step's last symbol, which adds at most 64. */
    for (int state = 0; state < header->blocks_in_mcu * STATES_PER_BLOCK; state++) {
        int block = state / STATES_PER_BLOCK, coefficient = state % STATES_PER_BLOCK;
        int next_block = block + 1 == header->blocks_in_mcu ? 0 : block + 1;
        int kind = coefficient == 0 ? FROM_DC : coefficient + MAX_LEAD < BLOCK_SIZE ? MANY_AC : ONE_AC;
        bool has_ended = coefficient >= BLOCK_SIZE;
        self->states.ends_block[state] = has_ended;
        self->states.steps[state] = has_ended ? NO_STEPS : self->steps[owner[header->block_component[block]]][kind];
        self->states.resumed[state] = (uint16_t)(has_ended ? next_block * STATES_PER_BLOCK : state);
    }
}

/* The first record of the MCU that the lane is in. */
static uint32_t *current_mcu(const survey *self, const lane *part) {
    uint32_t latest = (uint32_t)(part->record - part->records) - 1;
    return part->records + (latest - latest % (uint32_t)self->source->header->blocks_in_mcu);
}

static void begin_mcu(lane *part, uint32_t *record, uint32_t bit) {
    part->bit = *record = bit;
    part->record = record + 1;
    part->state = 0;
}

static inline void end_window(const survey *self, lane *part, size_t bits, size_t state) {
    part->bit += bits;
    *part->record = (uint32_t)part->bit; /* kept only if a block begins here */
    part->record += self->states.ends_block[state];
    part->state = self->states.resumed[state];
}

static void long_step(survey *self, lane *part) {
    const scan *source = self->source;
    const huffman_table *const *tables = part->state % STATES_PER_BLOCK ? source->tables.ac : source->tables.dc;
    int component = source->header->block_component[part->state / STATES_PER_BLOCK];
    symbol found = find_long_symbol(tables[component], peek(source->bytes, part->bit));
    if (!found.bits) {
        if (!part->finished) *current_mcu(self, part) |= UNUSABLE;
        found = (symbol){1, 1, 0};
    }
    end_window(self, part, found.bits, part->state + found.advance);
}

static inline __attribute__((always_inline)) void walk_round(survey *self) {
    const uint8_t *bytes = self->source->bytes;
    for (int count = 0; count < ROUND_WINDOWS; count++) {
        uint64_t windows[LANES];
        size_t states[LANES];
#pragma GCC unroll 8
        for (int number = 0; number < LANES; number++) {
            windows[number] = marked_peek(bytes, self->lanes[number].bit);
            states[number] = self->lanes[number].state;
        }
#pragma GCC unroll 32
        for (int turn = 0; turn < STEPS_PER_WINDOW * LANES; turn++) {
            size_t next = self->states.steps[states[turn % LANES]][windows[turn % LANES] >> (64 - WINDOW_BITS)];
            windows[turn % LANES] <<= next & 63;
            states[turn % LANES] += next >> 8;
        }
        bool any_stuck = false;
#pragma GCC unroll 8
        for (int number = 0; number < LANES; number++) {
            any_stuck |= self->lanes[number].is_stuck = windows[number] & 1;
            end_window(self, &self->lanes[number], bits_used(windows[number]), states[number]);
        }
        if (__builtin_expect(any_stuck, 0))
            for (int number = 0; number < LANES; number++)
                if (self->lanes[number].is_stuck) long_step(self, &self->lanes[number]);
    }
}

static WITH_BIT_INSTRUCTIONS void walk_round_faster(survey *self) { walk_round(self); }

/* Between rounds: takes the lane over a restart, or ends it. */
static void steer(survey *self, lane *part) {
    const scan *source = self->source;
    int blocks = source->header->blocks_in_mcu;
    if (!part->finished) {
        bool restart_ahead = part->next_restart < source->restart_count &&
                             source->restarts[part->next_restart] < part->end_bit;
        uint32_t limit = restart_ahead ? source->restarts[part->next_restart] : part->end_bit;
        bool full = part->records_end - part->record <= blocks + ROUND_WINDOWS + 1;
        if (part->bit < limit && !full) return;

        uint32_t *unfinished = current_mcu(self, part);
        while (unfinished > part->records && surveyed_bit(*unfinished) > limit) unfinished -= blocks;
        *unfinished |= UNUSABLE;
        if (restart_ahead && !full) {
            begin_mcu(part, unfinished + blocks, source->restarts[part->next_restart++]);
            return;
        }
        part->finished = true;
        part->whole_records = (size_t)(unfinished - part->records);
    }
    begin_mcu(part, self->discarded, part->first_bit); /* idles in step with the others */
}

survey *survey_scan(const scan *source) {
    const jpeg_header *header = source->header;
    uint32_t lane_bits = source->bit_count / LANES;
    /* A block takes at least two bits. A lane that runs out of room ends early. */
    size_t blocks = (size_t)header->mcu_count * (size_t)header->blocks_in_mcu;
    size_t room = (blocks < lane_bits / 2 ? blocks : lane_bits / 2) + 2 * (MAX_BLOCKS_IN_MCU + ROUND_WINDOWS);
    survey *self = malloc(sizeof *self + LANES * room * sizeof(uint32_t));
    if (!self) return NULL;
    self->source = source;
    self->reading_lane = 0;
    self->reading_record = 0;
    build_states(self);

    uint32_t restart = 0;
    for (uint32_t number = 0; number < LANES; number++) {
        uint32_t *records = self->records + number * room, first_bit = number * lane_bits;
        while (restart < source->restart_count && source->restarts[restart] <= first_bit) restart++;
        self->lanes[number] = (lane){.records = records, .records_end = records + room, .first_bit = first_bit,
                                     .end_bit = first_bit + lane_bits, .next_restart = restart};
        begin_mcu(&self->lanes[number], records, first_bit);
    }
    for (bool finished = false; !finished;) {
        if (HAS_BIT_INSTRUCTIONS) walk_round_faster(self);
        else walk_round(self);
        finished = true;
        for (int number = 0; number < LANES; number++) {
            steer(self, &self->lanes[number]);
            finished &= self->lanes[number].finished;
        }
    }
    return self;
}

const uint32_t *surveyed_mcu(survey *self, uint32_t bit) {
    size_t blocks = (size_t)self->source->header->blocks_in_mcu;
    for (; self->reading_lane < LANES; self->reading_lane++, self->reading_record = 0) {
        const lane *part = &self->lanes[self->reading_lane];
        for (; self->reading_record < part->whole_records; self->reading_record += blocks) {
            const uint32_t *records = part->records + self->reading_record;
            if (*records & UNUSABLE || *records < bit) continue;
            return *records == bit ? records : NULL;
        }
    }
    return NULL;
}
