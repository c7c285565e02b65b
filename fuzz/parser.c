/* A libFuzzer target for the header parser, the index and the cut. The input's last bytes choose a box, and damage
   the index as a hostile pack could. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "cut.h"

enum { CHOICES = 10, MAX_MCUS = 1 << 14 };

static bool try_cut(span file, span index, const jpeg_header *header, const uint8_t *choices) {
    size_t across = header->mcus_across, down = header->mcu_count / across;
    size_t left = choices[0] % across, right = left + 1 + choices[1] % (across - left);
    size_t top = choices[2] % down, bottom = top + 1 + choices[3] % (down - top);
    size_t groups = ((right - left) * (bottom - top) + GROUP_MCUS - 1) / GROUP_MCUS;
    size_t bytes = groups * GROUP_MCUS * (size_t)header->blocks_in_mcu * BLOCK_SIZE * sizeof(int16_t);
    int16_t *output = malloc(bytes);
    bool succeeded = cut(file.data, file.size, index.data, index.size, output, bytes, left, top, right, bottom);
    free(output);
    return succeeded;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < CHOICES) return 0;
    const uint8_t *choices = data + size - CHOICES;
    /* A copy, so that a read past the file's end is caught. */
    span file = {memcpy(malloc(size - CHOICES), data, size - CHOICES), size - CHOICES};
    jpeg_header header;
    if (parse_header(file, &header)) {
        span index = build_index(&header);
        if (index.data && header.mcu_count <= MAX_MCUS) {
            assert(try_cut(file, index, &header, choices)); /* a file that walked cleanly can be cut anywhere */
            for (int at = 4; at < CHOICES; at += 2) ((uint8_t *)index.data)[choices[at] % index.size] ^= choices[at + 1];
            try_cut(file, index, &header, choices);
        }
        if (header.progressive && header.mcu_count <= MAX_MCUS) try_cut(file, index, &header, choices);
        free((void *)index.data);
    }
    free((void *)file.data);
    return 0;
}
