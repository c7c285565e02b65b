/* From DCT coefficients to RGB, with the integer arithmetic of libjpeg's defaults. See kernels/reconstruct.py. */
#include "tasks.h"

/* Below this sum of a column's magnitudes, neither libjpeg-turbo's 16 bits nor the 32 bits here can overflow. */
enum { MAX_COLUMN_SUM = 2947 };

INLINE int to_level(int value) { return clamped(value, 0, 255); }

INLINE void transform_eight(int *x, int step, int offset, int shift) {
    int x0 = x[0], x1 = x[step], x2 = x[2 * step], x3 = x[3 * step];
    int x4 = x[4 * step], x5 = x[5 * step], x6 = x[6 * step], x7 = x[7 * step];
    int rotation = (x2 + x6) * 4433, outer = rotation + x2 * 6270, inner = rotation - x6 * 15137;
    int total = (x0 + x4) * 8192 + offset, difference = (x0 - x4) * 8192 + offset;
    int even[4] = {total + outer, difference + inner, difference - inner, total - outer};

    int shared = (x1 + x3 + x5 + x7) * 9633, from37 = shared - (x3 + x7) * 16069, from15 = shared - (x1 + x5) * 3196;
    int from17 = (x1 + x7) * 7373, from35 = (x3 + x5) * 20995;
    int odd[4] = {x1 * 12299 - from17 + from15, x3 * 25172 - from35 + from37,
                  x5 * 16819 - from35 + from15, x7 * 2446 - from17 + from37};
    UNROLLED for (int i = 0; i < 4; i++) {
        x[i * step] = (even[i] + odd[i]) >> shift;
        x[(7 - i) * step] = (even[i] - odd[i]) >> shift;
    }
}

/* An item is a block. */
INLINE void inverse_dct(u8 *memory, const task *t, int item) {
    const decoding *d = &t->with.decoding;
    const u16 *quantisers = AT(memory, jpeg_tables, d->tables, 0).quantisers[component_of(&d->layout, item % d->layout.blocks)];
    int x[64];
    UNROLLED for (int row = 0; row < 8; row++) {
        quad pairs = AT(memory, quad, d->coefficients, 8 * (i64)item + row);
        UNROLLED for (int i = 0; i < 8; i++) x[8 * row + i] = (short)(pairs.words[i / 2] >> i % 2 * 16) * quantisers[8 * row + i];
    }
    UNROLLED for (int column = 0; column < 8; column++) {
        int sum = 0;
        UNROLLED for (int row = 0; row < 8; row++) sum += most(x[8 * row + column], -x[8 * row + column]);
        if (sum > MAX_COLUMN_SUM) {
            flag(memory, d);
            return;
        }
        transform_eight(x + column, 8, 1 << 10, 11);
    }
    UNROLLED for (int row = 0; row < 8; row++) transform_eight(x + 8 * row, 1, (128 << 18) + (1 << 17), 18);
    UNROLLED for (int part = 0; part < 4; part++) {
        quad levels;
        UNROLLED for (int i = 0; i < 4; i++) {
            const int *four = x + 16 * part + 4 * i;
            levels.words[i] = packed(to_level(four[0]), to_level(four[1]), to_level(four[2])) | (u32)to_level(four[3]) << 24;
        }
        AT(memory, quad, d->samples, 4 * (i64)item + part) = levels;
    }
}

INLINE int sample_at(u8 *memory, const decoding *d, int mcu_column, int mcu_row, int block, int x, int y) {
    int mcu = (mcu_row - d->first_row) * (d->end_column - d->first_column) + mcu_column - d->first_column;
    return AT(memory, u8, d->samples, 64 * (i64)(mcu * d->layout.blocks + block) + (y & 7) * 8 + (x & 7));
}

INLINE int chroma_at(u8 *memory, const decoding *d, int block, int x, int y) {
    return sample_at(memory, d, x >> 3, y >> 3, block, x, y);
}

/* Three parts of the nearer sample and one of the farther, along each subsampled axis. */
INLINE int upsampled(u8 *memory, const decoding *d, int block, int x, int y) {
    if (d->layout.across == 1) return chroma_at(memory, d, block, x, y);
    int near_x = x >> 1, far_x = clamped(near_x + (x & 1 ? 1 : -1), 0, (d->layout.width - 1) >> 1);
    if (d->layout.down == 1)
        return (3 * chroma_at(memory, d, block, near_x, y) + chroma_at(memory, d, block, far_x, y) + 1 + (x & 1)) >> 2;
    int near_y = y >> 1, far_y = clamped(near_y + (y & 1 ? 1 : -1), 0, (d->layout.height - 1) >> 1);
    int near = 3 * chroma_at(memory, d, block, near_x, near_y) + chroma_at(memory, d, block, near_x, far_y);
    int far = 3 * chroma_at(memory, d, block, far_x, near_y) + chroma_at(memory, d, block, far_x, far_y);
    return (3 * near + far + 8 - (x & 1)) >> 4;
}

INLINE void to_rgb(u8 *memory, const task *t, int item) {
    const decoding *d = &t->with.decoding;
    int x = column_of(t, item), y = row_of(t, item), wide = d->layout.across - 1, tall = d->layout.down - 1;
    int block = (y >> 3 & tall) * d->layout.across + (x >> 3 & wide);
    int base = (sample_at(memory, d, x >> (3 + wide), y >> (3 + tall), block, x, y) << 16) + (1 << 15), blue = 0, red = 0;
    if (d->layout.blocks > 1) {
        blue = upsampled(memory, d, d->layout.blocks - 2, x, y) - 128;
        red = upsampled(memory, d, d->layout.blocks - 1, x, y) - 128;
    }
    AT(memory, u32, t->target, item) = packed(to_level((base + red * 91881) >> 16),
        to_level((base - blue * 22554 - red * 46802) >> 16), to_level((base + blue * 116130) >> 16));
}
