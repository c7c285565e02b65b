/* From pixels to a row of the batch. See kernels/convert.py. */
#include "tasks.h"

/* `bits` without its lowest `count` bits, rounded to the nearest, and to even from halfway. */
INLINE u32 shortened(u32 bits, int count) { return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count; }

INLINE u16 to_bfloat16(float value) { return value != value ? 0x7FC0 : (u16)shortened(BITS_OF_FLOAT(value), 16); }

INLINE u16 to_float16(float value) {
    u32 bits = BITS_OF_FLOAT(value), sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF;
    if (value != value) return 0x7E00;
    /* Adding one half leaves a subnormal's bits at the bottom of the sum, rounded. */
    if (size < 113u << 23) return (u16)(sign | (BITS_OF_FLOAT(fabsf(value) + 0.5f) & 0x7FF));
    return (u16)(sign | (u32)least((int)shortened(size - (112u << 23), 13), 0x7C00));
}

INLINE float converted(u8 *memory, const conversion *c, int level, int channel, int x, int y) {
    for (i64 number = c->erasures.size / (i64)sizeof(erasure); number--;) {
        const erasure *e = &AT(memory, erasure, c->erasures, number);
        int column = x - e->place.left, row = y - e->place.top;
        if (column >= 0 && column < e->place.width && row >= 0 && row < e->place.height)
            return AT(memory, float, c->sample, e->values_at / 4 + channel * e->channel_step + row * e->row_step + column * e->column_step);
    }
    float scaled = c->multiplies ? (float)level * (float)(1. / 255) : (float)level / 255;
    return (scaled - c->mean[channel]) / c->std[channel];
}

INLINE void convert(const launch *on, const task *t, int item) {
    const conversion *c = &t->with.conversion;
    int x = column_of(t, item), y = row_of(t, item), channels = t->source.channels;
    u32 pixel = pixel_at(on->memory, &t->source, x, y);
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        if (channel == channels) break;
        i64 at = (i64)c->row * t->items * channels + (on->is_planar ? (i64)channel * t->items + item : (i64)item * channels + channel);
        if (on->format == UINT8) {
            on->output[at] = (u8)level_of(pixel, channel);
            continue;
        }
        float value = converted(on->memory, c, level_of(pixel, channel), channel, x, y);
        if (on->format == FLOAT32) ((float *)on->output)[at] = value;
        else ((u16 *)on->output)[at] = on->format == FLOAT16 ? to_float16(value) : to_bfloat16(value);
    }
}
