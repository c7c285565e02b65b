#define _POSIX_C_SOURCE 200809L
#include "turns.h"

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

enum { TURN_NANOSECONDS = 100000 };

static _Atomic int64_t turn_ends; /* 0 between turns */

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void await_turn(void) {
    int64_t now = nanoseconds();
    for (int64_t patience = now + TURN_NANOSECONDS; now < patience; now = nanoseconds()) {
        int64_t ends = atomic_load(&turn_ends);
        if (ends < now && atomic_compare_exchange_strong(&turn_ends, &ends, now + TURN_NANOSECONDS)) return;
#ifdef __x86_64__
        __builtin_ia32_pause(); /* leaves the core to its other hardware thread */
#endif
    }
}

void end_turn(void) { atomic_store_explicit(&turn_ends, 0, memory_order_release); }
