/* From a JPEG's scan to its DCT coefficients. The scan and the seek index may hold anything. */
#include "tasks.h"

#define KNOWN (1ull << 63)

CONSTANT u8 NATURAL_ORDER[64] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
};

/* The CPU then decodes the row's files, and its verdict stands. */
INLINE void flag(u8 *memory, const decoding *d) { AT(memory, int, d->flag, 0) = 1; }

INLINE int component_of(const jpeg_layout *layout, int block) {
    return layout->blocks > 1 ? most(block - layout->blocks + 3, 0) : 0;
}

/* The length << 8 | the meaning of the code that 16 bits begin with, if its length is in the range; or else 0. */
INLINE int find_code(const code_table *table, u32 window, int shortest, int longest) {
    for (int bits = shortest; bits <= longest; bits++)
        if (window < table->limit[bits])
            return bits << 8 | table->symbols[(u8)(table->offset[bits] + (int)(window >> (16 - bits)))];
    return 0;
}

INLINE void build_lookups(u8 *memory, const task *t, int item) {
    const decoding *d = &t->with.decoding;
    const code_table *table = &AT(memory, jpeg_tables, d->tables, 0).codes[item / LOOKUP_SIZE];
    AT(memory, u16, d->lookups, item) = (u16)find_code(table, (u32)(item % LOOKUP_SIZE) << (16 - LOOKUP_BITS), 1, LOOKUP_BITS);
}

/* Reads the scan as it is stored, passing over stuffed zeros and markers. Past its end it reads zeros. */
typedef struct {
    u64 held;
    int count;   /* of the lowest bits of `held` that are unread */
    int at;      /* the next byte */
    u32 stuffed; /* a bit for each byte in `held`: a stuffed zero followed it */
} bit_reader;

INLINE bit_reader reader_at(int bit) {
    bit_reader reader = {0, -(bit & 7), bit >> 3, 0};
    return reader;
}

/* Of the next bit in the stored scan. It is exact if no marker is near. */
INLINE int position_of(const bit_reader *reader) {
    u32 unread = (1u << ((reader->count + 7) >> 3)) - 1;
    return 8 * (reader->at - COUNT_BITS(reader->stuffed & unread)) - reader->count;
}

/* The next 32 bits. */
INLINE u32 peek_bits(u8 *memory, const decoding *d, bit_reader *reader) {
    if (reader->count < 32 && reader->at + 4 <= d->scan_bytes) {
        int word = reader->at >> 2;
        u64 pair = (u64)AT(memory, u32, d->scan, word + 1) << 32 | AT(memory, u32, d->scan, word);
        u32 bytes = (u32)(pair >> 8 * (reader->at & 3));
        if (!((~bytes - 0x01010101u) & bytes & 0x80808080u)) { /* none of them is 0xFF */
            reader->held = reader->held << 32 | bytes << 24 | (bytes & 0xFF00) << 8 | (bytes >> 8 & 0xFF00) | bytes >> 24;
            reader->count += 32;
            reader->at += 4;
            reader->stuffed <<= 4;
        }
    }
    while (reader->count < 32) {
        u32 byte = reader->at < d->scan_bytes ? AT(memory, u8, d->scan, reader->at) : 0;
        reader->at++;
        if (byte == 0xFF) {
            while (reader->at < d->scan_bytes && AT(memory, u8, d->scan, reader->at) == 0xFF) reader->at++;
            int is_marker = reader->at < d->scan_bytes && AT(memory, u8, d->scan, reader->at);
            reader->at++;
            if (is_marker && d->layout.restart_interval) continue;
        }
        reader->held = reader->held << 8 | byte;
        reader->count += 8;
        reader->stuffed = reader->stuffed << 1 | (byte == 0xFF);
    }
    return (u32)(reader->held >> (reader->count - 32));
}

typedef struct {
    int is_valid, value;
    int coefficient; /* that the value belongs to; 63 or more ends the block */
} coded_value;

/* An invalid code counts as one bit, so that a walk from a wrong guess goes on. */
INLINE coded_value read_value(u8 *memory, const decoding *d, bit_reader *reader, int component, int coefficient) {
    u32 window = peek_bits(memory, d, reader);
    int table = 2 * least(component, d->layout.last_tables) + (coefficient > 0);
    int code = AT(memory, u16, d->lookups, table * LOOKUP_SIZE + (int)(window >> (32 - LOOKUP_BITS)));
    if (!code) code = find_code(&AT(memory, jpeg_tables, d->tables, 0).codes[table], window >> 16, LOOKUP_BITS + 1, 16);
    int code_bits = most(code >> 8, 1), value_bits = code & 15, zeros = code >> 4 & 15;
    int value = (int)((window << code_bits) >> 1 >> (31 - value_bits));
    if (value_bits && value >> (value_bits - 1) == 0) value -= (1 << value_bits) - 1;
    reader->count -= code_bits + value_bits;
    if (coefficient) coefficient += value_bits || zeros == 15 ? zeros : 64;
    coded_value result = {code != 0, value, coefficient};
    return result;
}

/* Three variables, as an array that is indexed at run time would not stay in a GPU's registers. They may wrap. */
typedef struct {
    u32 luma, blue, red;
} predictors;

INLINE int predict(predictors *dc, int component, int difference) {
    dc->luma += component == 0 ? (u32)difference : 0;
    dc->blue += component == 1 ? (u32)difference : 0;
    dc->red += component == 2 ? (u32)difference : 0;
    return (int)(component == 0 ? dc->luma : component == 1 ? dc->blue : dc->red);
}

/* As in csrc/index.h. */
INLINE u64 checkpoint_of(int bit, predictors dc) {
    u64 blue = (dc.blue + 1024) & 2047, red = (dc.red + 1024) & 2047;
    return (u64)bit << 33 | red << 22 | blue << 11 | ((dc.luma + 1024) & 2047);
}

/* Walks chunk `number` from `c.entry`, counting on from `c.blocks` and `c.dc`. If those are the scan's true totals,
   `is_marking` writes the checkpoints, and flags whatever csrc/index.c would refuse. */
INLINE chunk walk_chunk(u8 *memory, const decoding *d, int number, chunk c, int is_marking) {
    const jpeg_layout *layout = &d->layout;
    int bit = (int)(c.entry >> 16 & 0x7FFFFFFF), block = (int)(c.entry >> 8 & 255), coefficient = (int)(c.entry & 255);
    int end = 8 * least((number + 1) * CHUNK_BYTES, d->scan_bytes);
    u32 all_blocks = (u32)(layout->mcu_count * layout->blocks);
    predictors dc = {c.dc[0], c.dc[1], c.dc[2]};
    bit_reader reader = reader_at(bit);
    while (bit < end && !(is_marking && c.blocks >= all_blocks)) {
        if (is_marking && !coefficient && !block) {
            int mcu = (int)c.blocks / layout->blocks;
            if (mcu % layout->spacing == 0) AT(memory, u64, d->checkpoints, mcu / layout->spacing) = checkpoint_of(bit, dc);
        }
        int component = component_of(layout, block);
        coded_value next = read_value(memory, d, &reader, component, coefficient);
        u32 level = coefficient ? 0 : (u32)predict(&dc, component, next.value);
        bit = position_of(&reader);
        if (is_marking && (!next.is_valid || level + 1024 >= 2048 || bit > 8 * d->scan_bytes)) flag(memory, d);
        coefficient = next.coefficient + 1;
        if (coefficient >= 64) {
            coefficient = 0;
            block = block + 1 == layout->blocks ? 0 : block + 1;
            c.blocks++;
        }
    }
    c.exit = KNOWN | (u64)bit << 16 | (u64)(block << 8 | coefficient);
    c.dc[0] = dc.luma, c.dc[1] = dc.blue, c.dc[2] = dc.red;
    return c;
}

/* Runs in rounds. A chunk starts at a guess, then wherever the one before it ended. Huffman codes resynchronise, so few
   chunks change after a few rounds. Reading a neighbour's older or newer exit is harmless, as `mark` checks the chain. */
INLINE void survey_chunk(u8 *memory, const task *t, int item) {
    const decoding *d = &t->with.decoding;
    u64 entry = item ? *(volatile u64 *)&AT(memory, chunk, d->chunks, item - 1).exit : 0;
    chunk fresh = {entry ? entry : KNOWN | (u64)item * CHUNK_BYTES * 8 << 16, 0, 0, {0, 0, 0}};
    if (fresh.entry != AT(memory, chunk, d->chunks, item).entry)
        AT(memory, chunk, d->chunks, item) = walk_chunk(memory, d, item, fresh, 0);
}

INLINE chunk add_chunks(u8 *memory, region chunks, int first, int end, chunk total) {
    for (int number = first; number < end; number++) {
        const chunk *next = &AT(memory, chunk, chunks, number);
        total.blocks += next->blocks;
        total.dc[0] += next->dc[0], total.dc[1] += next->dc[1], total.dc[2] += next->dc[2];
    }
    return total;
}

/* The totals of each whole span of chunks, so that no thread has to add up all of a large file. */
INLINE void sum_chunks(u8 *memory, const task *t, int item) {
    const decoding *d = &t->with.decoding;
    chunk none = {0, 0, 0, {0, 0, 0}};
    AT(memory, chunk, d->spans, item) = add_chunks(memory, d->chunks, item * CHUNKS_IN_SPAN, (item + 1) * CHUNKS_IN_SPAN, none);
}

INLINE void mark_chunk(u8 *memory, const task *t, int item) {
    const decoding *d = &t->with.decoding;
    chunk before = {AT(memory, chunk, d->chunks, item).entry, 0, 0, {0, 0, 0}};
    before = add_chunks(memory, d->spans, 0, item / CHUNKS_IN_SPAN, before);
    before = add_chunks(memory, d->chunks, item - item % CHUNKS_IN_SPAN, item, before);
    if (item == 0) AT(memory, int, d->spacing, 0) = d->layout.spacing;
    else if (before.entry != AT(memory, chunk, d->chunks, item - 1).exit) flag(memory, d);
    chunk after = walk_chunk(memory, d, item, before, 1);
    if (item == t->items - 1 && after.blocks < (u32)(d->layout.mcu_count * d->layout.blocks)) flag(memory, d);
}

/* The number of an MCU's first block among those that are needed, or -1. */
INLINE int first_block_of(const decoding *d, int mcu) {
    int row = mcu / d->layout.mcus_across, column = mcu - row * d->layout.mcus_across;
    if (row < d->first_row || column < d->first_column || column >= d->end_column) return -1;
    return ((row - d->first_row) * (d->end_column - d->first_column) + column - d->first_column) * d->layout.blocks;
}

/* An item is a checkpoint, about 200 bytes. A turn is one value, so that the threads of a warp stay in step. */
INLINE void decode_huffman(u8 *memory, const task *t, int item) {
    const decoding *d = &t->with.decoding;
    const jpeg_layout *layout = &d->layout;
    int number = d->first_checkpoint + item, mcu = number * layout->spacing, next_checkpoint = mcu + layout->spacing;
    int end = least(next_checkpoint, layout->mcu_count);
    int last_row = least((end - 1) / layout->mcus_across, d->end_row - 1);
    if (last_row * layout->mcus_across + d->first_column >= end) last_row--;
    end = least(end, last_row * layout->mcus_across + d->end_column);
    if (last_row < d->first_row || end <= mcu || AT(memory, int, d->flag, 0)) return;

    u64 checkpoint = AT(memory, u64, d->checkpoints, number);
    predictors dc = {(u32)(checkpoint & 2047) - 1024, (u32)(checkpoint >> 11 & 2047) - 1024, (u32)(checkpoint >> 22 & 2047) - 1024};
    bit_reader reader = reader_at((int)(checkpoint >> 33));
    int block = 0, coefficient = 0, first_block = -1, is_sound = 1;
    while (mcu < end && is_sound) {
        if (!coefficient && !block) {
            first_block = first_block_of(d, mcu);
            if (layout->restart_interval && mcu && mcu % layout->restart_interval == 0) {
                peek_bits(memory, d, &reader);
                reader.count &= ~7;
                dc.luma = dc.blue = dc.red = 0;
            }
        }
        int component = component_of(layout, block);
        coded_value next = read_value(memory, d, &reader, component, coefficient);
        int value = coefficient ? next.value : predict(&dc, component, next.value);
        if (first_block >= 0 && value) /* libjpeg puts a run past the block's end in its last coefficient */
            AT(memory, short, d->coefficients, 64 * (i64)(first_block + block) + NATURAL_ORDER[least(next.coefficient, 63)]) = (short)value;
        is_sound = next.is_valid && reader.at <= d->scan_bytes + 8;
        coefficient = next.coefficient + 1;
        if (coefficient >= 64) {
            coefficient = 0;
            block = block + 1 == layout->blocks ? 0 : block + 1;
            mcu += block == 0;
        }
    }
    /* Arriving anywhere but at the next checkpoint shows that the index is another file's. */
    if (is_sound && mcu == next_checkpoint && mcu < layout->mcu_count && !layout->restart_interval)
        is_sound = AT(memory, u64, d->checkpoints, number + 1) == checkpoint_of(position_of(&reader), dc);
    if (!is_sound) flag(memory, d);
}
