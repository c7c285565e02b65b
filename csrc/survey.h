/* Finds where a scan's blocks begin, several times faster than one walk can.

   A Huffman walk waits on its own last look-up, so the survey walks LANES parts of the scan at once. A lane starts at a
   guess, but Huffman codes resynchronise: it soon falls into step with the true walk, and stays there. What it records
   is used only where the true walk arrives at exactly the bit at which the lane began an MCU, so a wrong guess costs time
   and never correctness. */
#ifndef FASTVISION_SURVEY_H
#define FASTVISION_SURVEY_H

#include "scan.h"

typedef struct survey survey;

survey *survey_scan(const scan *source); /* malloc'ed; NULL without memory */

/* The first bit of each block of the MCU that begins at `bit`, then the bit after its last, all within the scan; NULL
   if the survey does not know them. `bit` must not decrease between calls. */
const uint32_t *surveyed_mcu(survey *self, uint32_t bit);

/* A record's position, without its flag. */
static inline uint32_t surveyed_bit(uint32_t record) { return record & 0x7FFFFFFFu; }

#endif
