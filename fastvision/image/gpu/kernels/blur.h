/* Filters on a pixel's neighbourhood. See kernels/blur.py. */
#include "tasks.h"

INLINE void sharpen(u8 *memory, const task *t, int item) {
    int x = column_of(t, item), y = row_of(t, item), maths = t->with.adjustment.maths == TENSOR ? TENSOR : PILLOW;
    int is_inner = x > 0 && x < t->source.width - 1 && y > 0 && y < t->source.height - 1;
    u32 middle = pixel_at(memory, &t->source, x, y), result = 0;
    int totals[3] = {0, 0, 0};
    for (int neighbour = 0; is_inner && neighbour < 9; neighbour++) {
        u32 pixel = pixel_at(memory, &t->source, x - 1 + neighbour % 3, y - 1 + neighbour / 3);
        UNROLLED for (int channel = 0; channel < 3; channel++) totals[channel] += level_of(pixel, channel);
    }
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        int level = level_of(middle, channel);
        float smooth = is_inner ? floorf((float)(totals[channel] + 4 * level) * (float)(1. / 13) + 0.5f) : (float)level;
        result |= (u32)blend(smooth, (float)level, t->with.adjustment.amount, maths) << 8 * channel;
    }
    AT(memory, u32, t->target, item) = result;
}

INLINE rgb weighted(rgb c, float weight) {
    rgb result = {c.red * weight, c.green * weight, c.blue * weight};
    return result;
}

INLINE rgb sum_of(rgb a, rgb b) {
    rgb result = {a.red + b.red, a.green + b.green, a.blue + b.blue};
    return result;
}

/* The table holds the weights from the middle outwards. The pass down keeps its sums as floats. */
INLINE void blur_down(u8 *memory, const task *t, int item) {
    int x = column_of(t, item), y = row_of(t, item);
    rgb total = weighted(floats_of(pixel_at(memory, &t->source, x, y)), AT(memory, float, t->table, 0));
    for (int distance = 1; distance < (int)(t->table.size / 4); distance++) {
        rgb above = floats_of(pixel_at(memory, &t->source, x, folded(y - distance, t->source.height, REFLECT)));
        rgb below = floats_of(pixel_at(memory, &t->source, x, folded(y + distance, t->source.height, REFLECT)));
        total = sum_of(total, weighted(sum_of(above, below), AT(memory, float, t->table, distance)));
    }
    AT(memory, rgb, t->target, item) = total;
}

INLINE void blur_across(u8 *memory, const task *t, int item) {
    int x = column_of(t, item);
    rgb total = weighted(AT(memory, rgb, t->source.pixels, item), AT(memory, float, t->table, 0));
    for (int distance = 1; distance < (int)(t->table.size / 4); distance++) {
        rgb left = AT(memory, rgb, t->source.pixels, item - x + folded(x - distance, t->source.width, REFLECT));
        rgb right = AT(memory, rgb, t->source.pixels, item - x + folded(x + distance, t->source.width, REFLECT));
        total = sum_of(total, weighted(sum_of(left, right), AT(memory, float, t->table, distance)));
    }
    AT(memory, u32, t->target, item) = packed((int)(total.red + 0.5f), (int)(total.green + 0.5f), (int)(total.blue + 0.5f));
}

/* One pass of Pillow's box blur, whose weights add up to 1 << 24. */
INLINE void box_pass(u8 *memory, const task *t, int item) {
    int x = column_of(t, item), y = row_of(t, item), radius = t->with.box_pass.radius;
    u32 totals[3] = {1 << 23, 1 << 23, 1 << 23};
    for (int offset = -radius; offset <= radius; offset++) {
        u32 weight = offset == -radius || offset == radius ? t->with.box_pass.edge_weight : t->with.box_pass.weight;
        u32 pixel = t->with.box_pass.is_down ? pixel_at(memory, &t->source, x, clamped(y + offset, 0, t->source.height - 1))
                                             : pixel_at(memory, &t->source, clamped(x + offset, 0, t->source.width - 1), y);
        UNROLLED for (int channel = 0; channel < 3; channel++) totals[channel] += (u32)level_of(pixel, channel) * weight;
    }
    AT(memory, u32, t->target, item) = packed((int)(totals[0] >> 24), (int)(totals[1] >> 24), (int)(totals[2] >> 24));
}
