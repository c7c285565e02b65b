/* Puts a JPEG file, with its parsed header and its seek index, where the GPU's kernels can read them. */
#ifndef FASTVISION_STAGE_H
#define FASTVISION_STAGE_H

#include "header.h"
#include "tasks.h"

/* Places count from the start of this. */
typedef struct {
    jpeg_tables tables;
    jpeg_layout layout;
    int scan_bytes, checkpoint_count;
    i64 scan_at, checkpoints_at; /* the latter is 0 for a file that is to be surveyed */
} staged_jpeg;

enum { STAGING_OVERHEAD = sizeof(staged_jpeg) + 32 };

typedef struct {
    i64 size, file_at;
    i64 found_size; /* of the index that the survey will find */
} staging;

/* `out` is aligned, and has room for the file, the index and STAGING_OVERHEAD. The index is empty if there is none yet.
   The size is 0 if the kernels cannot decode the file, or if it has no index and they cannot survey it. */
staging stage_jpeg(span file, span index, uint8_t *out);

#endif
