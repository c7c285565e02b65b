/* Resampling and padding. See kernels/resample.py. */
#ifndef FASTVISION_GEOMETRY_H
#define FASTVISION_GEOMETRY_H

#include "tasks.h"

enum { WEIGHT_BITS = 22 };

#define PI 3.141592653589793

CONSTANT double SUPPORTS[] = {0, 3, 1, 2, 0.5, 1, 2.5, 4.5}; /* by filter */

INLINE double sinc(double x) { return x != 0 ? sin(x * PI) / (x * PI) : 1; }

INLINE double magic_kernel_sharp_2013(double x) {
    if (x < 0.5) return 17. / 16 - 7. / 4 * x * x;
    if (x < 1.5) return (1 - x) * (7. / 4 - x);
    return x < 2.5 ? -1. / 8 * (x - 2.5) * (x - 2.5) : 0;
}

INLINE double magic_kernel_sharp_2021(double x) {
    if (x < 0.5) return 577. / 576 - 239. / 144 * x * x;
    if (x < 1.5) return 35. / 36 * (x - 1) * (x - 239. / 140);
    if (x < 2.5) return 1. / 6 * (x - 2) * (65. / 24 - x);
    if (x < 3.5) return 1. / 36 * (x - 3) * (x - 15. / 4);
    return x < 4.5 ? -1. / 288 * (x - 4.5) * (x - 4.5) : 0;
}

INLINE double response(int filter, double offset) {
    double x = fabs(offset);
    if (filter == BILINEAR) return x < 1 ? 1 - x : 0;
    if (filter == BICUBIC) return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
    if (filter == BOX) return -0.5 < offset && offset <= 0.5;
    if (filter == HAMMING) return x < 1 ? sinc(x) * ((double)0.54f + (double)0.46f * cos(x * PI)) : 0;
    if (filter >= MKS2013) return filter == MKS2013 ? magic_kernel_sharp_2013(x) : magic_kernel_sharp_2021(x);
    return x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

INLINE double scale_of(const axis *a) { return (double)a->source_size / a->size; }

INLINE double support_of(const axis *a) { return SUPPORTS[a->filter] * (scale_of(a) > 1 ? scale_of(a) : 1); }

INLINE int first_tap(const axis *a, int position) {
    return most((int)((position + 0.5) * scale_of(a) - support_of(a) + 0.5), 0);
}

INLINE int end_tap(const axis *a, int position) {
    return least((int)((position + 0.5) * scale_of(a) + support_of(a) + 0.5), a->source_size);
}

/* An item is an output pixel, and a column of the table: its first source pixel, their count, then their weights. */
INLINE void compute_taps(u8 *memory, const task *t, int item) {
    const axis *a = &t->with.axis;
    int position = a->first + item, first = first_tap(a, position), end = end_tap(a, position);
    double scale = scale_of(a), centre = (position + 0.5) * scale, shrink = 1 / (scale > 1 ? scale : 1), total = 0;
    for (int pixel = first; pixel < end; pixel++) total += response(a->filter, (pixel - centre + 0.5) * shrink);
    AT(memory, int, t->target, item) = first;
    AT(memory, int, t->target, a->count + item) = end - first;
    for (int pixel = first; pixel < end; pixel++) {
        double weight = response(a->filter, (pixel - centre + 0.5) * shrink);
        weight = (total != 0 ? weight / total : weight) * (1 << a->weight_bits);
        AT(memory, int, t->target, (i64)(2 + pixel - first) * a->count + item) =
            (int)(weight + (weight < 0 ? -0.5 : 0.5)) * (1 << (WEIGHT_BITS - a->weight_bits));
    }
}

INLINE void resample(u8 *memory, const task *t, int item) {
    const axis *a = &t->with.axis;
    int x = column_of(t, item), y = row_of(t, item), column = (a->is_down ? y : x) - a->first;
    int first = AT(memory, int, t->table, column), count = AT(memory, int, t->table, a->count + column);
    int red = 1 << (WEIGHT_BITS - 1), green = red, blue = red;
    for (int tap = 0; tap < count; tap++) {
        u32 pixel = pixel_at(memory, &t->source, a->is_down ? x : first + tap, a->is_down ? first + tap : y);
        int weight = AT(memory, int, t->table, (i64)(2 + tap) * a->count + column);
        red += level_of(pixel, 0) * weight, green += level_of(pixel, 1) * weight, blue += level_of(pixel, 2) * weight;
    }
    AT(memory, u32, t->target, item) = packed(clamped(red >> WEIGHT_BITS, 0, 255), clamped(green >> WEIGHT_BITS, 0, 255),
                                              clamped(blue >> WEIGHT_BITS, 0, 255));
}

INLINE void add_border(u8 *memory, const task *t, int item) {
    int x = column_of(t, item) - t->with.border.left, y = row_of(t, item) - t->with.border.top;
    int is_inside = x >= 0 && x < t->source.width && y >= 0 && y < t->source.height;
    AT(memory, u32, t->target, item) = is_inside ? pixel_at(memory, &t->source, x, y) : t->with.border.colour;
}

INLINE void extend(u8 *memory, const task *t, int item) {
    int x = folded(column_of(t, item) - t->with.border.left, t->source.width, t->with.border.mode);
    int y = folded(row_of(t, item) - t->with.border.top, t->source.height, t->with.border.mode);
    AT(memory, u32, t->target, item) = pixel_at(memory, &t->source, x, y);
}

#endif
