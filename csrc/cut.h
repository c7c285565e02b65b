/* Cuts the DCT coefficients of a box of MCUs out of a file, reading little else. */
#ifndef FASTVISION_CUT_H
#define FASTVISION_CUT_H

#include "coefficients.h"
#include "index.h"

/* The box is in MCUs. False if it leaves the image or does not fit the output, or the index does not match the file.
   A progressive file needs no index. A Numba kernel calls this, hence the plain arguments. */
bool cut(const uint8_t *file, size_t file_size, const uint8_t *index, size_t index_size, int16_t *output,
         size_t output_bytes, size_t left, size_t top, size_t right, size_t bottom);

#endif
