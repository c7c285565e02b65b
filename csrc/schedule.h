/* Turns the plans of a batch into tasks for the GPU's kernels, and sorts those into launches.

   As on the CPU, each step asks the one before it for just the box that it needs. A task joins the first launch after
   those that it reads, so the launches grow with the longest plan, and not with the batch. */
#ifndef FASTVISION_SCHEDULE_H
#define FASTVISION_SCHEDULE_H

#include "header.h"
#include "tasks.h"

enum { ALIGNMENT = 16, TASK_BYTES = sizeof(task) + sizeof(share) };

/* fastvision/image/gpu/nodes.py writes these, and they are trusted. */
enum {
    JPEG_NODE, PIXELS_NODE, CROP_NODE, MIRROR_NODE, UPSIDE_DOWN_NODE, SWAP_AXES_NODE, RESIZE_NODE, BORDER_NODE,
    EXTEND_NODE, LOOK_UP_NODE, ADJUST_NODE, EQUALIZE_NODE, AUTOCONTRAST_NODE, SHARPEN_NODE, BLUR_NODE, BOX_BLUR_NODE,
    WARP_NODE, REMAP_NODE, OUTPUT_NODE, KEPT_NODE,
};

/* A step of a plan. Its regions count from the start of its sample. */
typedef struct {
    int kind;
    int source; /* the number of an earlier node of the sample */
    int width, height, channels;
    union {
        struct { region staged; i64 found_at; } jpeg;
        region bytes; /* pixels, or a look-up table; for a kept image, from the start of those */
        struct { int left, top; } crop;
        struct { int filter, is_mirrored, down_first, bits_across, bits_down; } resize;
        border border;
        adjustment adjustment;
        struct { region across, down; } blur;
        struct { box_weights weights; int passes; } box_blur;
        projection projection;
        struct { region places; u32 fill; } remap;
        struct { region erasures; int field, multiplies; float mean[3], std[3]; } output;
    };
} node;

/* Its bytes run from `start` to `end`, and its nodes are the last of them. */
typedef struct {
    i64 start, nodes_at, end, row;
} sample;

typedef struct {
    i64 tasks, work_bytes;
} needs;

/* The table takes TASK_BYTES for each task. There is a flag for each row. The rest is on the device only. */
typedef struct {
    i64 table_at, tasks, flags_at, found_at, work_at;
} places;

typedef struct {
    i64 kernel, blocks;
    i64 field; /* whose output it writes */
    i64 tasks_at, shares_at, share_count;
} planned_launch;

/* False without memory. */
bool measure(u8 *memory, const sample *one, needs *total);

/* Writes the table. Returns malloc'ed `planned_launch`es, in order; no data without memory. */
span schedule(u8 *memory, const sample *samples, size_t count, const places *where);

#endif
