/* Reads a file in one go. From Python that takes the GIL back five times, which slows loader threads by a tenth. */
#ifndef FASTVISION_FILE_H
#define FASTVISION_FILE_H

#include "header.h"

/* The malloc'ed content, or no data with `errno` set. */
span read_file(const char *path);

#endif
