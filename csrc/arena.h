/* An append-only hash table in zero-initialised memory that threads and processes share.

   It has no locks, so a writer that is killed or forked in mid-write blocks nobody: an entry becomes visible in one
   atomic store, after it is complete. */
#ifndef FASTVISION_ARENA_H
#define FASTVISION_ARENA_H

#include "header.h"

enum { ARENA_KEY_SIZE = 16, ARENA_MIN_SIZE = 4096 };

typedef struct {
    uint8_t *memory; /* 8-byte aligned */
    size_t size;     /* at least ARENA_MIN_SIZE */
} arena;

span arena_find(arena self, const uint8_t *key); /* no data if absent */
bool arena_add(arena self, const uint8_t *key, span value); /* false if full */
size_t arena_used(arena self); /* bytes taken by entries */

#endif
