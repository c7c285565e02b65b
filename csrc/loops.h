/* The GPU's kernels as loops, for tests and as the reference of a GPU's first run. */
#ifndef FASTVISION_LOOPS_H
#define FASTVISION_LOOPS_H

#include <stdbool.h>

#include "tasks.h"

/* False if an access would have left its region. */
bool run_as_loops(int kernel, int blocks, const launch *on);

#endif
