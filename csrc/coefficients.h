/* How the DCT coefficients of a box of MCUs lie in memory. */
#ifndef FASTVISION_COEFFICIENTS_H
#define FASTVISION_COEFFICIENTS_H

#include "header.h"

/* They are int16[group][block of the MCU][coefficient, row by row][MCU of the group], with the box's MCUs numbered row
   by row. The inverse DCT then works on GROUP_MCUS blocks at once without transposing. */
enum { GROUP_MCUS = 16, BLOCK_STRIDE = BLOCK_SIZE * GROUP_MCUS };

typedef struct {
    uint32_t left, top, right, bottom;
} mcu_box;

/* Of the first coefficient of the box's MCU with this number. */
static inline size_t mcu_offset(const jpeg_header *header, size_t number) {
    return number / GROUP_MCUS * (size_t)header->blocks_in_mcu * BLOCK_STRIDE + number % GROUP_MCUS;
}

static inline size_t coefficient_bytes(const jpeg_header *header, mcu_box box) {
    size_t mcus = (size_t)(box.right - box.left) * (box.bottom - box.top);
    return mcu_offset(header, (mcus + GROUP_MCUS - 1) / GROUP_MCUS * GROUP_MCUS) * sizeof(int16_t);
}

#endif
