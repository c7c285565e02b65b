/* The kernels. A launch runs many tasks, of any of its kernel's kinds; a block of threads belongs to one task. */
#include "tasks.h"
/* In this order, as each may use those before it. */
#include "entropy.h"
#include "reconstruct.h"
#include "geometry.h"
#include "colour.h"
#include "blur.h"
#include "warp.h"
#include "convert.h"

INLINE void clear(u8 *memory, const task *t, int item) {
    quad zeros = {{0, 0, 0, 0}};
    AT(memory, quad, t->target, item) = zeros;
}

INLINE void fetch(const launch *on, const task *t, int item) {
    AT(on->memory, u32, t->target, item) = source_pixel(on->kept, t, item);
}

/* The last one that begins at or before the block. */
INLINE share share_of(const share *shares, int count, int block) {
    int low = 0, high = count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (shares[middle].first_block <= block) low = middle;
        else high = middle;
    }
    return shares[low];
}

/* The copy of the task can stay in registers, where no store to memory can change it. */
#define RUN(kind, function, context)                                          \
    case kind: {                                                              \
        const task own = *found;                                              \
        for (int item = first; item < end; item += stride) function(context, &own, item); \
        break;                                                                \
    }

/* A thread takes every `stride`th item of its block, from `thread` on. */
INLINE void run_thread(int kernel, const launch *on, int block, int thread, int stride) {
    u8 *memory = on->memory;
    share part = share_of((const share *)(memory + on->shares_at), (int)on->share_count, block);
    const task *found = (const task *)(memory + on->tasks_at) + part.task;
    int start = (block - part.first_block) * items_in_block(kernel);
    int first = start + thread, end = least(start + items_in_block(kernel), found->items);
    if (kernel == PREPARE_KERNEL) switch (found->kind) {
        RUN(CLEAR, clear, memory)
        RUN(LOOKUPS, build_lookups, memory)
        RUN(TAPS, compute_taps, memory)
        RUN(POSITIONS, add_up_positions, memory)
    }
    if (kernel == SURVEY_KERNEL) switch (found->kind) { RUN(SURVEY, survey_chunk, memory) }
    if (kernel == SUM_KERNEL) switch (found->kind) { RUN(SUM_CHUNKS, sum_chunks, memory) }
    if (kernel == MARK_KERNEL) switch (found->kind) { RUN(MARK, mark_chunk, memory) }
    if (kernel == HUFFMAN_KERNEL) switch (found->kind) { RUN(HUFFMAN, decode_huffman, memory) }
    if (kernel == INVERSE_DCT_KERNEL) switch (found->kind) { RUN(INVERSE_DCT, inverse_dct, memory) }
    if (kernel == STEP_KERNEL) switch (found->kind) {
        RUN(TO_RGB, to_rgb, memory)
        RUN(FETCH, fetch, on)
        RUN(RESAMPLE, resample, memory)
        RUN(BORDER, add_border, memory)
        RUN(EXTEND, extend, memory)
        RUN(LOOK_UP, look_up, memory)
        RUN(SUM_GREY, sum_grey, memory)
        RUN(ADJUST, adjust, memory)
        RUN(HISTOGRAM, count_levels, memory)
        RUN(EQUALIZING_TABLE, equalizing_table, memory)
        RUN(STRETCHING_TABLE, stretching_table, memory)
        RUN(SHARPEN, sharpen, memory)
        RUN(BLUR_DOWN, blur_down, memory)
        RUN(BLUR_ACROSS, blur_across, memory)
        RUN(BOX_PASS, box_pass, memory)
        RUN(WARP, warp, memory)
        RUN(REMAP, remap, memory)
    }
    if (kernel == CONVERT_KERNEL) switch (found->kind) { RUN(CONVERT, convert, on) }
}

#ifdef __CUDACC_RTC__
#define KERNEL(number)                                                                       \
    extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) kernel_##number(launch on) { \
        run_thread(number, &on, blockIdx.x, threadIdx.x, BLOCK_THREADS);                     \
    }
KERNEL(0) KERNEL(1) KERNEL(2) KERNEL(3) KERNEL(4) KERNEL(5) KERNEL(6) KERNEL(7)
#endif
