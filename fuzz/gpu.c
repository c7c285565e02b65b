/* A libFuzzer target for the GPU's path as loops: staging, the scheduler, the survey and the decoder. The input's last
   bytes choose a crop and a resize, and damage the index as a hostile pack could. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "index.h"
#include "loops.h"
#include "schedule.h"
#include "stage.h"

enum { CHOICES = 10, MAX_MCUS = 1 << 11, NODES = 4, SIDE = 12, OUTPUT_BYTES = SIDE * SIDE * 3, SURVEY_ROUNDS = 32 };

static i64 aligned(i64 size) { return (size + 127) / 128 * 128; }

static void describe(node *nodes, const jpeg_header *header, i64 staged_size, const uint8_t *choices) {
    int left = choices[0] % header->width, width = 1 + choices[1] % (header->width - left);
    int top = choices[2] % header->height, height = 1 + choices[3] % (header->height - top);
    nodes[0] = (node){JPEG_NODE, 0, header->width, header->height, 3, .jpeg = {{0, staged_size}, 4}};
    nodes[1] = (node){CROP_NODE, 0, width, height, 3, .crop = {left, top}};
    nodes[2] = (node){RESIZE_NODE, 1, SIDE, SIDE, 3, .resize = {LANCZOS + choices[4] % MKS2021, choices[5] & 1, choices[6] & 1, 22, 22}};
    nodes[3] = (node){OUTPUT_NODE, 2, SIDE, SIDE, 3, .output = {.field = 0}};
}

/* False if the file is left to the CPU, before or after the kernels ran. */
static bool render(span file, span index, const jpeg_header *header, const uint8_t *choices, u8 *output) {
    u8 *memory = malloc(STAGING_OVERHEAD + file.size + index.size);
    staging staged = stage_jpeg(file, index, memory);
    if (!staged.size) {
        free(memory);
        return false;
    }
    sample one = {0, aligned(staged.size), aligned(staged.size) + NODES * (i64)sizeof(node), 0};
    memory = realloc(memory, (size_t)one.end);
    describe((node *)(memory + one.nodes_at), header, staged.size, choices);
    needs total;
    assert(measure(memory, &one, &total));
    places where = {.table_at = aligned(one.end), .tasks = total.tasks};
    where.flags_at = aligned(where.table_at + total.tasks * TASK_BYTES);
    where.found_at = where.flags_at + ALIGNMENT;
    where.work_at = aligned(where.found_at + 4 + staged.found_size);
    memory = realloc(memory, (size_t)(where.work_at + total.work_bytes));
    memset(memory + where.flags_at, 0, ALIGNMENT);

    span launches = schedule(memory, &one, 1, &where);
    for (size_t at = 0; at < launches.size; at += sizeof(planned_launch)) {
        const planned_launch *next = (const planned_launch *)(launches.data + at);
        launch on = {memory, output, NULL, next->tasks_at, next->shares_at, next->share_count, UINT8, 0};
        for (int round = 0; round < (next->kernel == SURVEY_KERNEL ? SURVEY_ROUNDS : 1); round++)
            assert(run_as_loops((int)next->kernel, (int)next->blocks, &on));
    }
    bool is_trusted = !memory[where.flags_at];
    free((void *)launches.data);
    free(memory);
    return is_trusted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < CHOICES) return 0;
    const uint8_t *choices = data + size - CHOICES;
    /* A copy, so that a read past the file's end is caught. */
    span file = {memcpy(malloc(size - CHOICES), data, size - CHOICES), size - CHOICES};
    jpeg_header header;
    if (parse_header(file, &header) && header.cuttable && header.mcu_count <= MAX_MCUS) {
        u8 surveyed[OUTPUT_BYTES], indexed[OUTPUT_BYTES];
        bool survey_passed = render(file, (span){NULL, 0}, &header, choices, surveyed);
        span index = build_index(&header);
        assert(index.data || !survey_passed); /* the GPU trusts no file that the CPU refuses */
        if (index.data) {
            bool index_passed = render(file, index, &header, choices, indexed);
            assert(!survey_passed || (index_passed && !memcmp(surveyed, indexed, OUTPUT_BYTES)));
            for (int at = 4; at < CHOICES; at += 2) ((uint8_t *)index.data)[choices[at] % index.size] ^= choices[at + 1];
            render(file, index, &header, choices, indexed);
        }
        free((void *)index.data);
    }
    free((void *)file.data);
    return 0;
}
