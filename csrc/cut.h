/* Cuts a smaller, valid JPEG out of a file without decoding it. */
#ifndef FASTVISION_CUT_H
#define FASTVISION_CUT_H

#include "header.h"

typedef struct {
    int left, top, right, bottom;
} box;

/* A malloc'ed JPEG that decodes to the file's own pixels within `wanted`, a non-empty box inside the image. `covered`
   receives its place in the image. No data if the file cannot be cut. */
span cut_jpeg(const jpeg_header *header, span index, box wanted, box *covered);

#endif
