/* Affine and perspective warps. Positions are 16.16 fixed point. See kernels/warp.py. */
#include "tasks.h"

enum { ONE = 1 << 16, HALF = ONE / 2, MAX_WARPED_SIDE = 1 << 14 };

/* Whatever is far outside, or not a number, ends up just outside. */
INLINE int fixed_point(double position) {
    position = position > -2 ? position : -2;
    return (int)floor((position < MAX_WARPED_SIDE + 2 ? position : MAX_WARPED_SIDE + 2) * ONE);
}

INLINE u32 rounded(double position) { return (u32)(i64)floor(position * ONE + 0.5); }

INLINE int stepped(double start, double across, double down, int x, int y) {
    return (int)(rounded(start + across * 0.5 + down * 0.5) + (u32)y * rounded(down) + (u32)x * rounded(across));
}

/* For a nearest warp that only scales, Pillow adds up positions one by one. Item 0 does so across, and item 1 down. */
INLINE void add_up_positions(u8 *memory, const task *t, int item) {
    const projection *p = &t->with.projection;
    int first = item ? t->place.top : t->place.left, end = first + (item ? t->place.height : t->place.width);
    double step = item ? p->e : p->a, position = (item ? p->f : p->c) + step * 0.5;
    for (int pixel = 0; pixel < end; pixel++, position += step)
        if (pixel >= first) AT(memory, int, t->target, item * t->place.width + pixel - first) = fixed_point(position);
}

INLINE float fraction_of(int position) { return (float)((position - HALF) & (ONE - 1)) * (1.f / ONE); }

INLINE float coverage_of(int position, int size) {
    return (float)clamped(least(position + HALF, size * ONE + HALF - position), 0, ONE) * (1.f / ONE);
}

/* Around the pixel above and to the left of a position, with the edges repeated. */
INLINE rgb tap_at(u8 *memory, const picture *image, int x, int y, int right, int down) {
    int column = clamped((x - HALF) >> 16, -1, image->width - 1), row = clamped((y - HALF) >> 16, -1, image->height - 1);
    return floats_of(pixel_at(memory, image, clamped(column + right, 0, image->width - 1), clamped(row + down, 0, image->height - 1)));
}

INLINE rgb between(rgb a, rgb b, float at) {
    rgb result = {a.red + (b.red - a.red) * at, a.green + (b.green - a.green) * at, a.blue + (b.blue - a.blue) * at};
    return result;
}

INLINE int faded(float level, float coverage, int background, int edge) {
    if (edge == FADED_TWICE) level *= coverage;
    return (int)(edge == HARD ? level : (level - (float)background) * coverage + ((float)background + 0.5f));
}

INLINE u32 bilinear(u8 *memory, const picture *image, int x, int y, u32 fill, int edge) {
    rgb top = between(tap_at(memory, image, x, y, 0, 0), tap_at(memory, image, x, y, 1, 0), fraction_of(x));
    rgb bottom = between(tap_at(memory, image, x, y, 0, 1), tap_at(memory, image, x, y, 1, 1), fraction_of(x));
    rgb c = between(top, bottom, fraction_of(y));
    float coverage = coverage_of(x, image->width) * coverage_of(y, image->height);
    return packed(faded(c.red, coverage, level_of(fill, 0), edge), faded(c.green, coverage, level_of(fill, 1), edge),
                  faded(c.blue, coverage, level_of(fill, 2), edge));
}

INLINE float cubic_level(float a, float b, float c, float d, float at) {
    float falling = a - b, bend = d - c - falling;
    return b + at * (c - a + at * (falling - bend + at * bend));
}

INLINE rgb cubic(const rgb *p, float at) {
    rgb result = {cubic_level(p[0].red, p[1].red, p[2].red, p[3].red, at),
                  cubic_level(p[0].green, p[1].green, p[2].green, p[3].green, at),
                  cubic_level(p[0].blue, p[1].blue, p[2].blue, p[3].blue, at)};
    return result;
}

INLINE u32 bicubic(u8 *memory, const picture *image, int x, int y) {
    rgb lines[4], taps[4];
    UNROLLED for (int line = 0; line < 4; line++) {
        UNROLLED for (int tap = 0; tap < 4; tap++) taps[tap] = tap_at(memory, image, x, y, tap - 1, line - 1);
        lines[line] = cubic(taps, fraction_of(x));
    }
    rgb c = cubic(lines, fraction_of(y));
    return packed((int)clipped(c.red), (int)clipped(c.green), (int)clipped(c.blue));
}

INLINE void warp(u8 *memory, const task *t, int item) {
    const projection *p = &t->with.projection;
    int column = column_of(t, item), row = row_of(t, item), x, y;
    if (p->method == SCALED) {
        x = AT(memory, int, t->table, column - t->place.left);
        y = AT(memory, int, t->table, t->place.width + row - t->place.top);
    } else if (p->method == STEPPED) {
        x = stepped(p->c, p->a, p->b, column, row);
        y = stepped(p->f, p->d, p->e, column, row);
    } else {
        double across = (column + 0.5) * p->a + p->b * (row + 0.5) + p->c;
        double down = (column + 0.5) * p->d + p->e * (row + 0.5) + p->f;
        if (p->g != 0 || p->h != 0) {
            double depth = (column + 0.5) * p->g + p->h * (row + 0.5) + 1;
            across /= depth, down /= depth;
        }
        x = fixed_point(across), y = fixed_point(down);
    }
    int is_inside = (u32)x < (u32)t->source.width * ONE && (u32)y < (u32)t->source.height * ONE;
    u32 pixel = p->fill;
    if (p->filter == BILINEAR && (is_inside || p->edge != HARD)) pixel = bilinear(memory, &t->source, x, y, p->fill, p->edge);
    else if (is_inside && p->filter == BICUBIC) pixel = bicubic(memory, &t->source, x, y);
    else if (is_inside) pixel = pixel_at(memory, &t->source, x >> 16, y >> 16);
    AT(memory, u32, t->target, item) = pixel;
}

/* The table has each pixel's place in the source, as row << 16 | column, or -1 for the fill. See kernels/remap.py. */
INLINE void remap(u8 *memory, const task *t, int item) {
    int place = AT(memory, int, t->table, item);
    AT(memory, u32, t->target, item) = place < 0 ? t->with.fill : pixel_at(memory, &t->source, place & 0xFFFF, place >> 16);
}
