#include "arena.h"

#include <stdatomic.h>
#include <string.h>

/* Entries are chained from a table of buckets. Links count ALIGNMENT bytes from the arena's start; 0 ends a chain. */
enum { ALIGNMENT = 8, BYTES_PER_BUCKET = 8192 };

typedef struct {
    _Atomic uint64_t used;
    _Atomic uint32_t buckets[];
} directory;

typedef struct {
    uint8_t key[ARENA_KEY_SIZE];
    uint32_t next, size;
    uint8_t value[];
} entry;

static size_t aligned(size_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static size_t bucket_count(arena self) { return self.size / BYTES_PER_BUCKET + 1; }

static _Atomic uint32_t *bucket_of(arena self, const uint8_t *key) {
    uint64_t hash; /* keys are digests, so any part of one is evenly spread */
    memcpy(&hash, key, sizeof hash);
    return &((directory *)self.memory)->buckets[hash % bucket_count(self)];
}

span arena_find(arena self, const uint8_t *key) {
    size_t link = atomic_load_explicit(bucket_of(self, key), memory_order_acquire);
    /* The bound on steps ends a chain that damage has closed into a loop. */
    for (size_t steps = self.size / sizeof(entry); link && steps; steps--) {
        if (link * ALIGNMENT > self.size - sizeof(entry)) break;
        const entry *found = (const entry *)(self.memory + link * ALIGNMENT);
        size_t size = found->size;
        if (size > self.size - sizeof(entry) - link * ALIGNMENT) break;
        if (!memcmp(found->key, key, ARENA_KEY_SIZE)) return (span){found->value, size};
        link = found->next;
    }
    return (span){NULL, 0};
}

bool arena_add(arena self, const uint8_t *key, span value) {
    if (value.size > UINT32_MAX) return false;
    size_t first = aligned(sizeof(directory) + bucket_count(self) * sizeof(uint32_t));
    size_t size = aligned(sizeof(entry) + value.size), room = self.size - first;
    _Atomic uint64_t *total = &((directory *)self.memory)->used;
    uint64_t used = atomic_load(total);
    do {
        if (used > room || size > room - used || (first + used) / ALIGNMENT > UINT32_MAX) return false;
    } while (!atomic_compare_exchange_weak(total, &used, used + size));
    if (used % ALIGNMENT) return false;

    entry *added = (entry *)(self.memory + first + used);
    memcpy(added->key, key, ARENA_KEY_SIZE);
    added->size = (uint32_t)value.size;
    memcpy(added->value, value.data, value.size);
    _Atomic uint32_t *bucket = bucket_of(self, key);
    added->next = atomic_load(bucket);
    while (!atomic_compare_exchange_weak(bucket, &added->next, (uint32_t)((first + used) / ALIGNMENT))) continue;
    return true;
}

size_t arena_used(arena self) { return (size_t)atomic_load(&((directory *)self.memory)->used); }
