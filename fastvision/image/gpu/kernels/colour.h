/* Steps on each pixel by itself, and the statistics that they need. See kernels/colour.py and kernels/tone.py. */
#include "tasks.h"

typedef struct {
    float red, green, blue;
} rgb;

/* Of a NaN and a number, these give the second, as the CPU's vectors do. */
INLINE float lower(float a, float b) { return a < b ? a : b; }
INLINE float higher(float a, float b) { return a > b ? a : b; }
INLINE float clipped(float value) { return lower(higher(value, 0), 255); }

INLINE rgb floats_of(u32 pixel) {
    rgb levels = {(float)level_of(pixel, 0), (float)level_of(pixel, 1), (float)level_of(pixel, 2)};
    return levels;
}

INLINE u32 source_pixel(u8 *memory, const task *t, int item) {
    return pixel_at(memory, &t->source, column_of(t, item), row_of(t, item));
}

INLINE int blend(float base, float value, double factor, int maths) {
    if (maths == PILLOW) return (int)clipped(base + (value - base) * (float)factor);
    return (int)clipped(value * (float)factor + base * (float)(1 - factor));
}

INLINE float grey_of(rgb c, int maths) {
    if (maths == PILLOW)
        return floorf(c.red * (19595.f / 65536) + c.green * (38470.f / 65536) + c.blue * (7471.f / 65536) + 0.5f);
    return floorf(c.red * (float)0.2989 + c.green * (float)0.587 + c.blue * (float)0.114);
}

INLINE int without_chroma(float top, float chroma, float hue, float centre) {
    float distance = higher(hue - centre, centre - hue);
    return (int)floorf(top - chroma * lower(higher(lower(distance - 1, 5 - distance), 0), 1)) & 255;
}

INLINE u32 turn_hue(rgb c, double turns, int maths) {
    float high = higher(higher(c.red, c.green), c.blue), chroma = high - lower(lower(c.red, c.green), c.blue), top;
    float rising = c.red >= high ? c.green : c.green >= high ? c.blue : c.red;
    float falling = c.red >= high ? c.blue : c.green >= high ? c.red : c.green;
    float centre = c.red >= high ? 0.f : c.green >= high ? 2.f : 4.f;
    float part = (high - higher(rising, falling)) / higher(chroma, 1);
    float hue = rising >= falling ? centre + 1 - part : centre - 1 + part;
    if (maths == PILLOW) {
        double turned = (double)hue * (1. / 6);
        int level = (int)((double)(float)(turned - floor(turned)) * 255) + (int)(turns * 255);
        hue = (float)(level & 255) * (float)(6. / 255);
        chroma = high * (float)(int)((double)(chroma / higher(high, 1)) * 255) * (float)(1. / 255);
        top = high + 0.5f;
    } else {
        float turned = hue * (float)(1. / 6) + (float)turns;
        hue = (turned - floorf(turned)) * 6;
        chroma *= (float)(255.999 / 255);
        top = high * (float)(255.999 / 255);
    }
    return packed(without_chroma(top, chroma, hue, 0), without_chroma(top, chroma, hue, 2), without_chroma(top, chroma, hue, 4));
}

/* An item is up to PIXELS_IN_SUM pixels. */
INLINE void sum_grey(u8 *memory, const task *t, int item) {
    u32 total = 0;
    for (i64 pixel = item; pixel < (i64)t->place.width * t->place.height; pixel += t->items) {
        rgb c = floats_of(source_pixel(memory, t, (int)pixel));
        total += (u32)(t->source.channels == 1 ? c.red : grey_of(c, t->with.adjustment.maths));
    }
    ADD_ATOMICALLY(AT(memory, u64, t->target, 0), (u64)total);
}

INLINE void adjust(u8 *memory, const task *t, int item) {
    int kind = t->with.adjustment.kind, maths = t->with.adjustment.maths;
    double amount = t->with.adjustment.amount;
    rgb c = floats_of(source_pixel(memory, t, item));
    float base = kind == SATURATION ? grey_of(c, maths) : 0;
    if (kind == CONTRAST) {
        double mean = (double)AT(memory, u64, t->table, 0) / ((double)t->source.width * t->source.height);
        base = (float)(maths == PILLOW ? floor(mean + 0.5) : mean);
    }
    AT(memory, u32, t->target, item) = kind == HUE ? turn_hue(c, amount, maths)
        : packed(blend(base, c.red, amount, maths), blend(base, c.green, amount, maths), blend(base, c.blue, amount, maths));
}

/* The table is [level][1 or 3 channels]. */
INLINE void look_up(u8 *memory, const task *t, int item) {
    u32 pixel = source_pixel(memory, t, item), result = 0;
    int channels = t->with.table_channels;
    UNROLLED for (int channel = 0; channel < 3; channel++)
        result |= (u32)AT(memory, u8, t->table, level_of(pixel, channel) * channels + (channels > 1 ? channel : 0)) << 8 * channel;
    AT(memory, u32, t->target, item) = result;
}

/* The counts are [channel][level]. */
INLINE void count_levels(u8 *memory, const task *t, int item) {
    u32 pixel = source_pixel(memory, t, item);
    UNROLLED for (int channel = 0; channel < 3; channel++)
        ADD_ATOMICALLY(AT(memory, u32, t->target, 256 * channel + level_of(pixel, channel)), 1u);
}

/* The first level that the channel has, from `level` on in steps of `step`. Every channel has one. */
INLINE int first_level(u8 *memory, const task *t, int channel, int level, int step) {
    while (!AT(memory, u32, t->table, 256 * channel + level)) level += step;
    return level;
}

/* In these two, an item is an entry of the table. */
INLINE void equalizing_table(u8 *memory, const task *t, int item) {
    int level = item / 3, channel = item % 3;
    u32 at_top = AT(memory, u32, t->table, 256 * channel + first_level(memory, t, channel, 255, -1));
    u32 step = ((u32)t->source.width * (u32)t->source.height - at_top) / 255, below = step / 2;
    for (int darker = 0; darker < level; darker++) below += AT(memory, u32, t->table, 256 * channel + darker);
    AT(memory, u8, t->target, item) = (u8)(step ? least((int)(below / step), 255) : level);
}

INLINE void stretching_table(u8 *memory, const task *t, int item) {
    int level = item / 3, channel = item % 3, maths = t->with.adjustment.maths;
    int low = first_level(memory, t, channel, 0, 1), high = first_level(memory, t, channel, 255, -1);
    float above = (float)(level - low), span = (float)(high - low);
    double stretched = high == low ? level
        : maths == PILLOW ? level * (255. / (high - low)) - low * (255. / (high - low))
        : maths == TENSOR ? above * (1 / span * 255) : above / (span * (float)(1. / 255));
    AT(memory, u8, t->target, item) = (u8)clamped((int)stretched, 0, 255);
}
