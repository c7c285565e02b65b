/* Reading a file in one call, so that a thread gives up the GIL once instead of for each system call. */
#ifndef FASTVISION_FILE_H
#define FASTVISION_FILE_H

#include <sys/types.h>

#include "header.h"

enum { MAX_FILE_BYTES = INT32_MAX };

/* The malloc'ed content, or no data and errno. */
span read_file(const char *path);

/* How many bytes there were, or -1 and errno. */
ssize_t read_range(const char *path, int64_t offset, uint8_t *data, size_t size);

#endif
