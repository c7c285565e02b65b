#include "scan.h"

#include <stdlib.h>

static bool build_tables(scan *self) {
    const jpeg_header *header = self->header;
    bool dc_built[TABLE_SLOTS] = {false}, ac_built[TABLE_SLOTS] = {false};
    for (int component = 0; component < header->components; component++) {
        int dc = header->dc_slot[component], ac = header->ac_slot[component];
        if (!dc_built[dc] && !build_huffman_table(&header->dc[dc], true, &self->dc_tables[dc])) return false;
        if (!ac_built[ac] && !build_huffman_table(&header->ac[ac], false, &self->ac_tables[ac])) return false;
        dc_built[dc] = ac_built[ac] = true;
        self->dc[component] = &self->dc_tables[dc];
        self->ac[component] = &self->ac_tables[ac];
    }
    return true;
}

/* Never writes more bytes than it has read, so a buffer of the scan's size suffices. */
static bool unstuff(scan *self, size_t wanted_bytes, uint32_t expected_restarts) {
    const uint8_t *from = self->header->scan.data, *end = from + self->header->scan.size;
    size_t size = 0;
    while (size < wanted_bytes) {
        const uint8_t *escape = memchr(from, 0xFF, (size_t)(end - from));
        if (!escape) return false;
        memcpy(self->bytes + size, from, (size_t)(escape - from));
        size += (size_t)(escape - from);
        for (from = escape + 1; from < end && *from == 0xFF;) from++;
        if (from == end) return false;
        int marker = *from++;
        if (marker == 0 && from == escape + 2) {
            self->bytes[size++] = 0xFF;
        } else if (marker == RST0 + (int)(self->restart_count & 7) && self->restart_count < expected_restarts) {
            self->restarts[self->restart_count++] = (uint32_t)size * 8;
        } else if (marker == EOI) {
            break;
        } else {
            return false;
        }
    }
    memset(self->bytes + size, 0, SCAN_PADDING);
    self->bit_count = (uint32_t)size * 8;
    return true;
}

scan *open_scan(const jpeg_header *header, size_t wanted_bytes) {
    uint32_t restarts = header->restart_interval ? (header->mcu_count - 1) / header->restart_interval : 0;
    if (!header->cuttable || header->scan.size > MAX_SCAN_BYTES || restarts > header->scan.size / 2) return NULL;
    scan *self = malloc(sizeof *self + restarts * sizeof(uint32_t) + header->scan.size + SCAN_PADDING);
    if (!self) return NULL;
    self->header = header;
    self->restarts = (uint32_t *)(self + 1);
    self->restart_count = 0;
    self->bytes = (uint8_t *)(self->restarts + restarts);
    if (build_tables(self) && unstuff(self, wanted_bytes, restarts)) return self;
    close_scan(self);
    return NULL;
}

void close_scan(scan *self) { free(self); }

bool take_restart(const scan *self, cursor *at) {
    uint32_t interval = self->header->restart_interval;
    if (!interval || at->mcu == 0 || at->mcu % interval) return true;
    uint32_t restart = at->mcu / interval - 1;
    *at = (cursor){.mcu = at->mcu, .bit = (at->bit + 7) & ~7u};
    return restart < self->restart_count && self->restarts[restart] == at->bit;
}

bool skip_ac(const scan *self, int component, uint32_t *bit) {
    const huffman_table *table = self->ac[component];
    size_t position = *bit;
    for (int coefficient = 1; coefficient < BLOCK_SIZE;) {
        /* One read serves symbols until fewer bits are left than the longest code has. */
        uint64_t window = peek(self->bytes, position);
        size_t stale = position + 57 - MAX_CODE_BITS;
        do {
            symbol found = find_symbol(table, window);
            if (!found.bits) return false;
            window <<= found.bits;
            position += found.bits;
            coefficient += found.advance;
        } while (coefficient < BLOCK_SIZE && position <= stale);
    }
    *bit = (uint32_t)position;
    return position <= self->bit_count;
}

bool walk_mcu(const scan *self, cursor *at) {
    for (int block = 0; block < self->header->blocks_in_mcu; block++) {
        int component = self->header->block_component[block];
        if (!read_dc(self, component, &at->bit, &at->dc[component])) return false;
        if (!skip_ac(self, component, &at->bit)) return false;
    }
    at->mcu++;
    return true;
}
