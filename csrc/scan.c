#include "scan.h"

#include <stdlib.h>

#include "stuffing.h"

static bool unstuff(scan *self, uint32_t expected_restarts) {
    span rest = self->header->scan;
    size_t size = 0;
    gap *gaps = self->gaps;
    for (;;) {
        *gaps++ = (gap){(uint32_t)size, (uint32_t)(self->header->scan.size - rest.size - size)};
        stretch next = next_stretch(&rest);
        memcpy(self->bytes + size, next.data.data, next.data.size);
        size += next.data.size;
        if (next.ending == EOI) break;
        if (next.ending == STUFFED_BYTE) continue;
        if (next.ending != RST0 + (int)(self->restart_count & 7) || self->restart_count == expected_restarts)
            return false;
        self->restarts[self->restart_count++] = (uint32_t)size * 8;
    }
    *gaps = (gap){UINT32_MAX, 0};
    memset(self->bytes + size, 0, SCAN_PADDING);
    self->bit_count = (uint32_t)size * 8;
    return self->restart_count == expected_restarts;
}

scan *read_scan(const jpeg_header *header) {
    /* A block takes at least two bits, so a header cannot make us allocate for blocks that are not there. */
    if (!header->cuttable || header->scan.size > MAX_SCAN_BYTES || header->mcu_count / 4 > header->scan.size)
        return NULL;
    uint32_t restarts = header->restart_interval ? (header->mcu_count - 1) / header->restart_interval : 0;
    size_t most_gaps = header->scan.size / 2 + 2; /* a stretch ends with two bytes; pages that stay unused are free */
    size_t table_bytes = restarts * sizeof(uint32_t) + most_gaps * sizeof(gap);
    scan *self = malloc(sizeof *self + header->scan.size + SCAN_PADDING + table_bytes);
    if (!self) return NULL;
    self->header = header;
    self->restarts = (uint32_t *)(self + 1);
    self->restart_count = 0;
    self->gaps = (gap *)(self->restarts + restarts);
    self->bytes = (uint8_t *)(self->gaps + most_gaps);
    if (build_huffman_tables(header, &self->tables) && unstuff(self, restarts)) return self;
    free(self);
    return NULL;
}
