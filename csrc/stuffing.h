/* In a scan, 0xFF is followed by a stuffed zero, or begins a marker. */
#ifndef FASTVISION_STUFFING_H
#define FASTVISION_STUFFING_H

#include <string.h>

#include "header.h"

enum { STUFFED_BYTE = 0, END_OF_INPUT = -1, MALFORMED = -2 };

/* Bytes that are data as they stand, and what comes after them. */
typedef struct {
    span data;
    int ending; /* a marker, or one of the above */
} stretch;

/* Takes the next stretch off `rest`. */
static inline stretch next_stretch(span *rest) {
    const uint8_t *start = rest->data, *end = start + rest->size, *escape = memchr(start, 0xFF, rest->size);
    const uint8_t *code = escape ? escape + 1 : end;
    while (code < end && *code == 0xFF) code++; /* fill bytes may precede a marker */
    if (code == end) {
        *rest = (span){end, 0};
        return (stretch){{start, (size_t)((escape ? escape : end) - start)}, END_OF_INPUT};
    }
    *rest = (span){code + 1, (size_t)(end - code - 1)};
    int ending = *code == STUFFED_BYTE && code != escape + 1 ? MALFORMED : *code;
    return (stretch){{start, (size_t)(escape - start) + (ending == STUFFED_BYTE)}, ending};
}

#endif
