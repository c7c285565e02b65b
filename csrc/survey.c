#include "survey.h"

#include <stdlib.h>

enum {
    LANES = 5,
    /* Steps between checks of a lane's position. A step is under 6 bytes, so a round stays within SCAN_PADDING. */
    ROUND_STEPS = 32,
    /* A step may cover several symbols, of which all but the last advance at most this far. Nearer than that to a
       block's end, where the block could end in mid-step, steps are single symbols. */
    MAX_LEAD = 10,
    STATES_PER_BLOCK = 2 * BLOCK_SIZE,
};

/* Set on an MCU's first record if its walk was not completed. */
static const uint32_t UNUSABLE = 0x80000000u;

enum { FROM_DC, MANY_AC, ONE_AC, STEP_TABLES };

typedef struct {
    uint8_t bits, advance; /* no bits: a long or invalid code */
} step;

/* A block of the MCU and a coefficient of it. Adding a step's advance to a state's address gives the next state:
   those past the block's end stand for the next block's start. */
typedef struct state {
    const step *steps;
    const struct state *base;
    size_t begins_block;
    size_t component;
} state;

typedef struct {
    size_t bit;
    const state *at;
    uint32_t *record; /* where the next block's first bit goes */
} walker;

typedef struct {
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
    uint32_t discarded[ROUND_STEPS + 1];
    state states[MAX_BLOCKS_IN_MCU * STATES_PER_BLOCK];
    step steps[MAX_COMPONENTS][STEP_TABLES][WINDOW_SIZE];
    uint32_t records[];
};

static void build_steps(const huffman_table *first, const huffman_table *ac, int max_lead, step *steps) {
    for (int window = 0; window < WINDOW_SIZE;) {
        symbol found = first->by_window[window];
        int bits = found.bits, advance = found.advance, seen = first->code_bits[window];
        while (bits && bits < WINDOW_BITS && advance <= max_lead) {
            int rest = (window << bits) & (WINDOW_SIZE - 1);
            seen = bits + ac->code_bits[rest];
            if (seen > WINDOW_BITS) {
                seen = WINDOW_BITS;
                break;
            }
            found = ac->by_window[rest];
            bits += found.bits;
            advance += found.advance;
        }
        /* Windows that differ only in bits that were not looked at share the step. */
        for (int stop = (window | ((WINDOW_SIZE >> seen) - 1)) + 1; window < stop; window++)
            steps[window] = (step){(uint8_t)bits, (uint8_t)advance};
    }
}

static void build_states(survey *self) {
    const scan *source = self->source;
    const jpeg_header *header = source->header;
    int owner[MAX_COMPONENTS]; /* the two chroma components usually share their tables */
    for (int component = 0; component < header->components; component++) {
        const huffman_table *dc = source->tables.dc[component], *ac = source->tables.ac[component];
        bool shared = component > 0 && dc == source->tables.dc[component - 1] && ac == source->tables.ac[component - 1];
        owner[component] = shared ? owner[component - 1] : component;
        if (shared) continue;
        build_steps(dc, ac, MAX_LEAD, self->steps[component][FROM_DC]);
        build_steps(ac, ac, MAX_LEAD, self->steps[component][MANY_AC]);
        build_steps(ac, ac, 0, self->steps[component][ONE_AC]);
    }
    /* No sum leaves its block's states: it is at most 63 before a step's last symbol, which adds at most 64. */
    for (int number = 0; number < header->blocks_in_mcu * STATES_PER_BLOCK; number++) {
        int block = number / STATES_PER_BLOCK, coefficient = number % STATES_PER_BLOCK;
        if (coefficient >= BLOCK_SIZE) {
            block = block + 1 == header->blocks_in_mcu ? 0 : block + 1;
            coefficient = 0;
        }
        int component = header->block_component[block];
        int kind = coefficient == 0 ? FROM_DC : coefficient + MAX_LEAD < BLOCK_SIZE ? MANY_AC : ONE_AC;
        self->states[number] = (state){self->steps[owner[component]][kind],
                                       &self->states[block * STATES_PER_BLOCK + coefficient], coefficient == 0,
                                       (size_t)component};
    }
}

/* The first record of the MCU that the walker is in. */
static uint32_t *current_mcu(const survey *self, const lane *part, const uint32_t *next_record) {
    uint32_t latest = (uint32_t)(next_record - part->records) - 1;
    return part->records + (latest - latest % (uint32_t)self->source->header->blocks_in_mcu);
}

static walker begin_mcu(const survey *self, uint32_t *record, uint32_t bit) {
    *record = bit;
    return (walker){bit, self->states, record + 1};
}

static __attribute__((noinline)) step rare_step(survey *self, lane *part, walker now) {
    const scan *source = self->source;
    const huffman_table *table = (now.at->begins_block ? source->tables.dc : source->tables.ac)[now.at->component];
    symbol found = find_long_symbol(table, peek(source->bytes, now.bit));
    if (found.bits) return (step){found.bits, found.advance};
    if (!part->finished) *current_mcu(self, part, now.record) |= UNUSABLE;
    return (step){1, 1};
}

static void walk_round(survey *self, walker *walkers) {
    const uint8_t *bytes = self->source->bytes;
    for (int count = 0; count < ROUND_STEPS; count++) {
#pragma GCC unroll 8
        for (int number = 0; number < LANES; number++) {
            walker *now = &walkers[number];
            const step *next = &now->at->steps[peek(bytes, now->bit) >> (64 - WINDOW_BITS)];
            size_t bits = next->bits, advance = next->advance;
            if (__builtin_expect(!bits, 0)) {
                step rare = rare_step(self, &self->lanes[number], *now);
                bits = rare.bits, advance = rare.advance;
            }
            now->bit += bits;
            now->at = now->at->base + advance;
            *now->record = (uint32_t)now->bit; /* kept only if a block begins here, which spares a branch */
            now->record += now->at->begins_block;
        }
    }
}

/* Between rounds: takes the walker over a restart, or ends the lane. */
static void steer(survey *self, lane *part, walker *now) {
    const scan *source = self->source;
    int blocks = source->header->blocks_in_mcu;
    if (!part->finished) {
        bool restart_ahead = part->next_restart < source->restart_count &&
                             source->restarts[part->next_restart] < part->end_bit;
        uint32_t limit = restart_ahead ? source->restarts[part->next_restart] : part->end_bit;
        bool full = part->records_end - now->record <= blocks + ROUND_STEPS + 1;
        if (now->bit < limit && !full) return;

        uint32_t *unfinished = current_mcu(self, part, now->record);
        while (unfinished > part->records && surveyed_bit(*unfinished) > limit) unfinished -= blocks;
        *unfinished |= UNUSABLE;
        if (restart_ahead && !full) {
            *now = begin_mcu(self, unfinished + blocks, source->restarts[part->next_restart++]);
            return;
        }
        part->finished = true;
        part->whole_records = (size_t)(unfinished - part->records);
    }
    *now = begin_mcu(self, self->discarded, part->first_bit); /* idles in step with the others */
}

survey *survey_scan(const scan *source) {
    const jpeg_header *header = source->header;
    uint32_t lane_bits = source->bit_count / LANES;
    /* A block takes at least two bits. A lane that runs out of room ends early. */
    size_t blocks = (size_t)header->mcu_count * (size_t)header->blocks_in_mcu;
    size_t room = (blocks < lane_bits / 2 ? blocks : lane_bits / 2) + 2 * (MAX_BLOCKS_IN_MCU + ROUND_STEPS);
    survey *self = malloc(sizeof *self + LANES * room * sizeof(uint32_t));
    if (!self) return NULL;
    self->source = source;
    self->reading_lane = 0;
    self->reading_record = 0;
    build_states(self);

    walker walkers[LANES];
    uint32_t restart = 0;
    for (uint32_t number = 0; number < LANES; number++) {
        uint32_t *records = self->records + number * room, first_bit = number * lane_bits;
        while (restart < source->restart_count && source->restarts[restart] <= first_bit) restart++;
        self->lanes[number] = (lane){records, records + room, first_bit, first_bit + lane_bits, restart, false, 0};
        walkers[number] = begin_mcu(self, records, first_bit);
    }
    for (bool finished = false; !finished;) {
        walk_round(self, walkers);
        finished = true;
        for (int number = 0; number < LANES; number++) {
            steer(self, &self->lanes[number], &walkers[number]);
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
