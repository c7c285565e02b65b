/* The seek index: the decoder's state at evenly spaced MCUs.

   Layout, in the machine's byte order: the spacing in MCUs (uint32), then for MCU 0, spacing, 2 * spacing and so on,
   the bit position in the unstuffed scan (uint32) and the three DC predictors (int16). */
#ifndef FASTVISION_INDEX_H
#define FASTVISION_INDEX_H

#include "scan.h"

/* A malloc'ed index, or no data unless the whole scan walks cleanly. */
span build_index(const jpeg_header *header);

/* Whether the index has the right shape. One of another file can pass: it gives wrong pixels, within bounds. */
bool index_fits(span index, const jpeg_header *header);

/* How much of the scan covers the MCUs before `mcu`. */
size_t scan_bytes_before(span index, uint32_t mcu);

/* Moves the cursor forward to `mcu`, which may be the MCU count. */
bool seek(const scan *source, span index, uint32_t mcu, cursor *at);

#endif
