/* What the scheduler and the kernels share.

   A kernel is a function of a task and an item's number, with no shared memory and no barrier. So the same text compiles
   with NVRTC for a GPU, and with a C compiler as loops that tests and sanitizers can run. Both must compile it without
   fused multiply-add, so that floats round as they do in the CPU's renderer. */
#ifndef FASTVISION_TASKS_H
#define FASTVISION_TASKS_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#ifdef __CUDACC_RTC__
#define INLINE static __device__ __forceinline__
#define CONSTANT static __device__ const
#define UNROLLED _Pragma("unroll")
#define CHECKED(index, count) (index)
#define ADD_ATOMICALLY(place, value) atomicAdd(&(place), value)
#define COUNT_BITS __popc
#define BITS_OF_FLOAT __float_as_uint
#else
#include <math.h>
#include <string.h>
#define INLINE static inline
#define CONSTANT static const
#define UNROLLED
#define CHECKED(index, count) checked(index, count)
#define ADD_ATOMICALLY(place, value) ((place) += (value))
#define COUNT_BITS __builtin_popcount
#define BITS_OF_FLOAT bits_of_float

/* All regions lie in one allocation, where a sanitizer could not tell an overrun into the next. */
extern _Thread_local int has_left_region;

INLINE i64 checked(i64 index, i64 count) {
    if (index >= 0 && index < count) return index;
    has_left_region = 1;
    return 0;
}

INLINE u32 bits_of_float(float value) {
    u32 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
#endif

/* Bytes of the device's memory. */
typedef struct {
    i64 at, size;
} region;

/* Every access to memory that is not a field of a struct goes through this. */
#define AT(memory, type, where, index) (((type *)((memory) + (where).at))[CHECKED(index, (where).size / (i64)sizeof(type))])

typedef struct __attribute__((aligned(16))) {
    u32 words[4];
} quad;

typedef struct {
    int left, top, width, height;
} box;

/* Pixel (x, y) is `origin + x * step_x + y * step_y` bytes into `pixels`, so crops, flips and turns move nothing. */
typedef struct {
    region pixels;
    i64 origin, step_x, step_y;
    int pixel_bytes; /* 1 or 3 if uploaded. Kernels write 4: red in the lowest byte, and grey as three equal levels. */
    int width, height, channels; /* of the whole image, of which only the needed box is there */
} picture;

/* These repeat constants of the CPU's kernels. */
enum { PILLOW, TENSOR, TENSOR_V2 };
enum { BRIGHTNESS, CONTRAST, SATURATION, HUE };
enum { NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING, MKS2013, MKS2021 };
enum { HARD, FADED, FADED_TWICE };
enum { EDGE, REFLECT, SYMMETRIC };

enum { UINT8, FLOAT32, FLOAT16, BFLOAT16 };

enum { LOOKUP_BITS = 10, LOOKUP_SIZE = 1 << LOOKUP_BITS, CHUNK_BYTES = 256, CHUNKS_IN_SPAN = 64, PIXELS_IN_SUM = 16 };

typedef struct {
    u32 limit[17]; /* by length: the first window of 16 bits that begins with a longer code */
    int offset[17]; /* from a code to its place in `symbols` */
    u8 symbols[256];
} code_table;

typedef struct {
    u16 quantisers[3][64];
    code_table codes[6]; /* DC and AC of each component */
} jpeg_tables;

typedef struct {
    int width, height, across, down, blocks; /* the last three describe an MCU */
    int mcus_across, mcu_count, restart_interval, spacing;
    int last_tables; /* components from this one on share their codes */
} jpeg_layout;

typedef struct {
    jpeg_layout layout;
    int scan_bytes; /* the region is longer, so that it can be read in words */
    int first_column, first_row, end_column, end_row; /* the MCUs that are needed */
    int first_checkpoint;
    region tables, scan, checkpoints, spacing, chunks, spans, lookups, coefficients, samples, flag;
} decoding;

/* What a walk found in a chunk of the scan. A state is KNOWN | bit << 16 | block of the MCU << 8 | coefficient. */
typedef struct {
    u64 entry, exit;
    u32 blocks, dc[3];
} chunk;

typedef struct {
    int source_size, size, filter, weight_bits;
    int first, count; /* the output pixels that are needed */
    int is_down;
} axis;

enum { PROJECTED, STEPPED, SCALED };

typedef struct {
    double a, b, c, d, e, f, g, h;
    int is_affine, filter, edge;
    u32 fill;
    int method;
} projection;

typedef struct {
    box place;
    i64 values_at; /* from the start of the sample's bytes */
    int channel_step, row_step, column_step, unused;
} erasure;

typedef struct {
    region erasures, sample;
    float mean[3], std[3];
    int row, multiplies;
} conversion;

typedef struct {
    int left, top; /* of the source in the result */
    int mode;
    u32 colour;
} border;

typedef struct {
    double amount;
    int kind, maths;
} adjustment;

typedef struct {
    int radius, is_down;
    u32 weight, edge_weight;
} box_weights;

typedef union {
    decoding decoding;
    axis axis;
    projection projection;
    conversion conversion;
    border border;
    adjustment adjustment;
    box_weights box_pass;
    int table_channels;
    u32 fill;
} parameters;

enum {
    CLEAR, LOOKUPS, TAPS, POSITIONS, SURVEY, SUM_CHUNKS, MARK, HUFFMAN, INVERSE_DCT, TO_RGB, FETCH, RESAMPLE, BORDER,
    EXTEND, LOOK_UP, SUM_GREY, ADJUST, HISTOGRAM, EQUALIZING_TABLE, STRETCHING_TABLE, SHARPEN, BLUR_DOWN, BLUR_ACROSS,
    BOX_PASS, WARP, REMAP, CONVERT,
};

typedef struct {
    int kind, items;
    box place; /* the pixels to compute, which `target` holds row by row */
    picture source;
    region target, table;
    parameters with;
} task;

enum {
    PREPARE_KERNEL, SURVEY_KERNEL, SUM_KERNEL, MARK_KERNEL, HUFFMAN_KERNEL, INVERSE_DCT_KERNEL, STEP_KERNEL,
    CONVERT_KERNEL,
};

enum { BLOCK_THREADS = 128 };

/* A thread of a light kernel takes several items, so that finding the task is paid once for them. */
INLINE int items_in_block(int kernel) {
    return BLOCK_THREADS * (kernel == PREPARE_KERNEL || kernel >= STEP_KERNEL ? 8 : 1);
}

/* A launch has one of these for each of its tasks, in order. */
typedef struct {
    int first_block, task;
} share;

/* A kernel's one argument. */
typedef struct {
    u8 *memory, *output;
    u8 *kept; /* a dataset's images, if they stay on the device */
    i64 tasks_at, shares_at, share_count;
    i64 format, is_planar; /* of the output */
} launch;

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE int most(int a, int b) { return a > b ? a : b; }
INLINE int clamped(int value, int low, int high) { return least(most(value, low), high); }
INLINE u32 packed(int red, int green, int blue) { return (u32)red | (u32)green << 8 | (u32)blue << 16; }
INLINE int level_of(u32 pixel, int channel) { return (int)(pixel >> 8 * channel & 255); }
INLINE int column_of(const task *t, int item) { return t->place.left + item % t->place.width; }
INLINE int row_of(const task *t, int item) { return t->place.top + item / t->place.width; }

INLINE u32 pixel_at(u8 *memory, const picture *image, int x, int y) {
    i64 at = image->origin + x * image->step_x + y * image->step_y;
    if (image->pixel_bytes == 4) return AT(memory, u32, image->pixels, at >> 2);
    int first = AT(memory, u8, image->pixels, at);
    if (image->pixel_bytes == 1) return packed(first, first, first);
    return packed(first, AT(memory, u8, image->pixels, at + 1), AT(memory, u8, image->pixels, at + 2));
}

/* The position inside 0 to `size` that one outside stands for. */
INLINE int folded(int position, int size, int mode) {
    if (mode == EDGE || size == 1 || (position >= 0 && position < size)) return clamped(position, 0, size - 1);
    int period = mode == REFLECT ? 2 * size - 2 : 2 * size;
    position = (position % period + period) % period;
    return position < size ? position : period - position - (mode == SYMMETRIC);
}

#endif
