/* Cuts a box out of a progressive file (ITU T.81, annex G).

   Each scan is read from its start down to the box's last row. Outside the box, all that later scans need to know of a
   block is which of its coefficients are zero: one word, which also spares a loop over them. */
#ifndef FASTVISION_PROGRESSIVE_H
#define FASTVISION_PROGRESSIVE_H

#include "coefficients.h"

/* False unless the scans are tidy and complete every coefficient, as libjpeg smooths over those that do not. */
bool cut_progressive(const jpeg_header *header, mcu_box box, int16_t *coefficients);

#endif
