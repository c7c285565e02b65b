#include "loops.h"

#include "kernels.h"

_Thread_local int has_left_region;

bool run_as_loops(int kernel, int blocks, const launch *on) {
    /* Backwards, so that no item can count on an earlier one having run, as it cannot on a GPU. */
    int stride = items_in_block(kernel) == BLOCK_THREADS ? BLOCK_THREADS : 2;
    has_left_region = 0;
    for (int block = blocks; block--;)
        for (int thread = stride; thread--;) run_thread(kernel, on, block, thread, stride);
    return !has_left_region;
}
