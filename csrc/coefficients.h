/* How the DCT coefficients of a box of MCUs lie in memory. */
#ifndef FASTVISION_COEFFICIENTS_H
#define FASTVISION_COEFFICIENTS_H

#include "header.h"

/* They are int16[group][block of the MCU][coefficient of the upper four rows][MCU of the group][it, and the one four
   rows below], with the box's MCUs numbered row by row. The inverse DCT then works on GROUP_MCUS blocks at once without
   transposing, and multiplies a pair with one instruction. */
enum { GROUP_MCUS = 16, BLOCK_STRIDE = BLOCK_SIZE * GROUP_MCUS };

typedef struct {
    uint32_t left, top, right, bottom;
} mcu_box;

/* Of the first coefficient of the box's MCU with this number. */
static inline size_t mcu_offset(const jpeg_header *header, size_t number) {
    return number / GROUP_MCUS * (size_t)header->blocks_in_mcu * BLOCK_STRIDE + number % GROUP_MCUS * 2;
}

/* From a block's first coefficient to the one with this index in the file's order. */
static inline size_t coefficient_offset(int index) { return ZIGZAG[index] % 32u * 2 * GROUP_MCUS + ZIGZAG[index] / 32u; }

static inline size_t coefficient_bytes(const jpeg_header *header, mcu_box box) {
    size_t mcus = (size_t)(box.right - box.left) * (box.bottom - box.top);
    return mcu_offset(header, (mcus + GROUP_MCUS - 1) / GROUP_MCUS * GROUP_MCUS) * sizeof(int16_t);
}

#endif
