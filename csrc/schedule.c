#include "schedule.h"

#include <stdlib.h>

#include "geometry.h"
#include "stage.h"

/* A stage is a launch. The first ones are the decoder's kernels, then come the rounds of steps, then the outputs. */
enum { FIRST_ROUND = STEP_KERNEL };

typedef struct {
    box wanted; /* by all the nodes that read this one */
    picture image;
    int ready; /* the first stage that may read it */
} result;

typedef struct {
    u8 *memory;
    places where;
    const sample *current;
    task *tasks; /* NULL while measuring */
    int *stages; /* of each task; for an output, -1 - its field */
    task discarded;
    needs used;
    int rounds_end, fields;
} scheduler;

static i64 area_of(box place) { return (i64)place.width * place.height; }

static box whole(const node *n) { return (box){0, 0, n->width, n->height}; }

static int divided_up(i64 total, i64 part) { return (int)((total + part - 1) / part); }

static region allocate(scheduler *self, i64 size) {
    region taken = {self->where.work_at + self->used.work_bytes, size};
    self->used.work_bytes += (size + 127) / 128 * 128;
    return taken;
}

static region staged(const scheduler *self, region in_sample) {
    return (region){self->current->start + in_sample.at, in_sample.size};
}

static task *add_task(scheduler *self, int stage, int kind, i64 items) {
    task *added = self->tasks ? &self->tasks[self->used.tasks] : &self->discarded;
    if (self->tasks) self->stages[self->used.tasks] = stage;
    self->used.tasks++;
    self->rounds_end = most(self->rounds_end, stage + 1);
    added->kind = kind;
    added->items = (int)items;
    return added;
}

static region allocate_zeros(scheduler *self, i64 size) {
    i64 quads = divided_up(size, sizeof(quad));
    region zeros = allocate(self, quads * (i64)sizeof(quad));
    add_task(self, PREPARE_KERNEL, CLEAR, quads)->target = zeros;
    return (region){zeros.at, size};
}

/* A task in the next round that reads the image, and leaves it as it is. */
static task *add_reader(scheduler *self, result *state, int kind, i64 items, region target) {
    task *added = add_task(self, state->ready++, kind, items);
    added->place = (box){0, 0, state->image.width, state->image.height};
    added->source = state->image;
    added->target = target;
    return added;
}

/* A task in the next round whose pixels replace the image. */
static task *add_step(scheduler *self, result *state, int kind, box place) {
    task *added = add_reader(self, state, kind, area_of(place), allocate(self, 4 * area_of(place)));
    added->place = place;
    state->image.pixels = added->target;
    state->image.pixel_bytes = 4;
    state->image.step_x = 4;
    state->image.step_y = 4 * (i64)place.width;
    state->image.origin = -(place.left * state->image.step_x + place.top * state->image.step_y);
    return added;
}

static box mirrored(box place, int width) {
    return (box){width - place.left - place.width, place.top, place.width, place.height};
}

static void mirror(picture *image, int width) {
    image->origin += (width - 1) * image->step_x;
    image->step_x = -image->step_x;
}

/* The axes of a resize, and the box before any mirroring. */
static box resize_axes(const node *n, const node *source, box wanted, axis *across, axis *down) {
    box place = n->resize.is_mirrored ? mirrored(wanted, n->width) : wanted;
    *across = (axis){source->width, n->width, n->resize.filter, n->resize.bits_across, place.left, place.width, 0};
    *down = (axis){source->height, n->height, n->resize.filter, n->resize.bits_down, place.top, place.height, 1};
    return place;
}

static void span_of_taps(const axis *a, int *first, int *count) {
    if (a->source_size == a->size) return;
    *first = first_tap(a, a->first);
    *count = end_tap(a, a->first + a->count - 1) - *first;
}

/* The box of its source that a node reads. It is never empty. */
static box box_read(const node *n, const node *source, box wanted) {
    switch (n->kind) {
    case CROP_NODE:
        return (box){wanted.left + n->crop.left, wanted.top + n->crop.top, wanted.width, wanted.height};
    case MIRROR_NODE:
        return mirrored(wanted, n->width);
    case UPSIDE_DOWN_NODE:
        return (box){wanted.left, n->height - wanted.top - wanted.height, wanted.width, wanted.height};
    case SWAP_AXES_NODE:
        return (box){wanted.top, wanted.left, wanted.height, wanted.width};
    case RESIZE_NODE: {
        axis across, down;
        box read = resize_axes(n, source, wanted, &across, &down);
        span_of_taps(&across, &read.left, &read.width);
        span_of_taps(&down, &read.top, &read.height);
        return read;
    }
    case BORDER_NODE: {
        int x = wanted.left - n->border.left, y = wanted.top - n->border.top;
        int left = clamped(x, 0, source->width - 1), top = clamped(y, 0, source->height - 1);
        int right = clamped(x + wanted.width, left + 1, source->width), bottom = clamped(y + wanted.height, top + 1, source->height);
        return (box){left, top, right - left, bottom - top};
    }
    case ADJUST_NODE:
        return n->adjustment.kind == CONTRAST ? whole(source) : wanted;
    case LOOK_UP_NODE:
    case OUTPUT_NODE:
        return wanted;
    default:
        return whole(source);
    }
}

static box joined(box a, box b) {
    if (!a.width) return b;
    int left = least(a.left, b.left), top = least(a.top, b.top);
    return (box){left, top, most(a.left + a.width, b.left + b.width) - left, most(a.top + a.height, b.top + b.height) - top};
}

static void add_decoding(scheduler *self, const node *n, result *state) {
    i64 at = staged(self, n->jpeg.staged).at;
    const staged_jpeg *file = (const staged_jpeg *)(self->memory + at);
    const jpeg_layout *layout = &file->layout;
    box place = state->wanted;
    decoding d = {.layout = *layout, .scan_bytes = file->scan_bytes};
    /* Upsampling reads one neighbouring chroma sample. */
    d.first_column = most(place.left - layout->across + 1, 0) / (8 * layout->across);
    d.first_row = most(place.top - layout->down + 1, 0) / (8 * layout->down);
    d.end_column = divided_up(least(place.left + place.width + layout->across - 1, layout->width), 8 * layout->across);
    d.end_row = divided_up(least(place.top + place.height + layout->down - 1, layout->height), 8 * layout->down);
    d.first_checkpoint = (d.first_row * layout->mcus_across + d.first_column) / layout->spacing;
    int end_checkpoint = divided_up((d.end_row - 1) * layout->mcus_across + d.end_column, layout->spacing);
    i64 blocks = (i64)(d.end_row - d.first_row) * (d.end_column - d.first_column) * layout->blocks;
    int lookups = 2 * (layout->last_tables + 1) * LOOKUP_SIZE;

    d.tables = (region){at, sizeof(jpeg_tables)};
    d.scan = (region){at + file->scan_at, file->scan_bytes / 4 * 4 + 4};
    d.checkpoints = (region){at + file->checkpoints_at, 8 * (i64)file->checkpoint_count};
    d.flag = (region){self->where.flags_at + 4 * self->current->row, 4};
    d.lookups = allocate(self, 2 * lookups);
    d.coefficients = allocate_zeros(self, 128 * blocks);
    d.samples = allocate(self, 64 * blocks);
    if (!file->checkpoints_at) {
        int chunks = divided_up(file->scan_bytes, CHUNK_BYTES), spans = chunks / CHUNKS_IN_SPAN;
        d.spacing = (region){self->where.found_at + n->jpeg.found_at, 4};
        d.checkpoints.at = d.spacing.at + 4;
        d.chunks = allocate_zeros(self, chunks * (i64)sizeof(chunk));
        d.spans = allocate(self, spans * (i64)sizeof(chunk));
        add_task(self, SURVEY_KERNEL, SURVEY, chunks)->with.decoding = d;
        if (spans) add_task(self, SUM_KERNEL, SUM_CHUNKS, spans)->with.decoding = d;
        add_task(self, MARK_KERNEL, MARK, chunks)->with.decoding = d;
    }
    add_task(self, PREPARE_KERNEL, LOOKUPS, lookups)->with.decoding = d;
    add_task(self, HUFFMAN_KERNEL, HUFFMAN, end_checkpoint - d.first_checkpoint)->with.decoding = d;
    add_task(self, INVERSE_DCT_KERNEL, INVERSE_DCT, blocks)->with.decoding = d;
    add_step(self, state, TO_RGB, place)->with.decoding = d;
}

/* `place` is the box that the image holds, before the pass and after it. */
static void add_pass(scheduler *self, result *state, const axis *a, box *place) {
    if (a->source_size == a->size) return;
    int taps = least(2 * (int)ceil(support_of(a)) + 1, a->source_size);
    task *weighing = add_task(self, PREPARE_KERNEL, TAPS, a->count);
    region table = weighing->target = allocate(self, 4 * (2 + (i64)taps) * a->count);
    weighing->with.axis = *a;
    *place = a->is_down ? (box){place->left, a->first, place->width, a->count} : (box){a->first, place->top, a->count, place->height};
    task *pass = add_step(self, state, RESAMPLE, *place);
    pass->table = table;
    pass->with.axis = *a;
}

static void add_resize(scheduler *self, const node *n, const node *source, result *state) {
    axis across, down;
    box place = box_read(n, source, state->wanted);
    resize_axes(n, source, state->wanted, &across, &down);
    add_pass(self, state, n->resize.down_first ? &down : &across, &place);
    add_pass(self, state, n->resize.down_first ? &across : &down, &place);
    if (n->resize.is_mirrored) mirror(&state->image, n->width);
}

static void add_look_up(scheduler *self, result *state, region table) {
    task *step = add_step(self, state, LOOK_UP, state->wanted);
    step->table = table;
    step->with.table_channels = (int)(table.size / 256);
}

static void add_adjustment(scheduler *self, const node *n, result *state) {
    region sum = {0, 0};
    if (n->adjustment.kind == CONTRAST) {
        sum = allocate_zeros(self, sizeof(u64));
        add_reader(self, state, SUM_GREY, divided_up(area_of(whole(n)), PIXELS_IN_SUM), sum)->with.adjustment = n->adjustment;
    }
    task *step = add_step(self, state, ADJUST, state->wanted);
    step->table = sum;
    step->with.adjustment = n->adjustment;
}

static void add_tone_curve(scheduler *self, const node *n, result *state, int kind) {
    region counts = allocate_zeros(self, 3 * 256 * sizeof(u32)), table = allocate(self, 3 * 256);
    add_reader(self, state, HISTOGRAM, area_of(whole(n)), counts);
    task *curve = add_reader(self, state, kind, 3 * 256, table);
    curve->table = counts;
    curve->with.adjustment = n->adjustment;
    add_look_up(self, state, table);
}

static void add_blur(scheduler *self, const node *n, result *state) {
    region sums = allocate(self, 3 * (i64)sizeof(float) * area_of(whole(n)));
    add_reader(self, state, BLUR_DOWN, area_of(whole(n)), sums)->table = staged(self, n->blur.down);
    state->image.pixels = sums;
    add_step(self, state, BLUR_ACROSS, whole(n))->table = staged(self, n->blur.across);
}

static bool stays_near(double across, double down, double start, int width, int height) {
    return fabs(start) < 32768 && fabs(across * width + start) < 32768 && fabs(down * height + start) < 32768 &&
           fabs(across * width + down * height + start) < 32768;
}

/* Which of two pixels is nearest may hang on the last bit, so positions are found by Pillow's three methods. */
static void add_warp(scheduler *self, const node *n, result *state) {
    projection p = n->projection;
    bool adds_up = p.is_affine && p.filter == NEAREST && p.edge == HARD;
    bool is_near = stays_near(p.a, p.b, p.c, n->width, n->height) && stays_near(p.d, p.e, p.f, n->width, n->height);
    p.method = adds_up && p.b == 0 && p.d == 0 ? SCALED : adds_up && is_near ? STEPPED : PROJECTED;
    region positions = {0, 0};
    if (p.method == SCALED) {
        task *adding = add_task(self, PREPARE_KERNEL, POSITIONS, 2);
        positions = adding->target = allocate(self, 4 * (i64)(state->wanted.width + state->wanted.height));
        adding->place = state->wanted;
        adding->with.projection = p;
    }
    task *step = add_step(self, state, WARP, state->wanted);
    step->table = positions;
    step->with.projection = p;
}

static void add_output(scheduler *self, const node *n, const result *state) {
    task *output = add_task(self, -1 - n->output.field, CONVERT, area_of(whole(n)));
    conversion *c = &output->with.conversion;
    self->fields = most(self->fields, n->output.field + 1);
    output->place = whole(n);
    output->source = state->image;
    c->erasures = staged(self, n->output.erasures);
    c->sample = (region){self->current->start, self->current->end - self->current->start};
    c->row = (int)self->current->row;
    c->multiplies = n->output.multiplies;
    memcpy(c->mean, n->output.mean, sizeof c->mean);
    memcpy(c->std, n->output.std, sizeof c->std);
}

static picture uploaded(const node *n, region pixels) {
    return (picture){.pixels = pixels, .step_x = n->channels, .step_y = (i64)n->width * n->channels, .pixel_bytes = n->channels};
}

/* Takes `state` from the source's image to the node's. */
static void add_node(scheduler *self, const node *n, const node *source, result *state) {
    picture *image = &state->image;
    switch (n->kind) {
    case JPEG_NODE:
        add_decoding(self, n, state);
        break;
    case PIXELS_NODE:
        *image = uploaded(n, staged(self, n->bytes));
        break;
    case KEPT_NODE:
        *image = uploaded(n, n->bytes);
        add_step(self, state, FETCH, state->wanted);
        break;
    case CROP_NODE:
        image->origin += n->crop.left * image->step_x + n->crop.top * image->step_y;
        break;
    case MIRROR_NODE:
        mirror(image, n->width);
        break;
    case UPSIDE_DOWN_NODE:
        image->origin += (n->height - 1) * image->step_y;
        image->step_y = -image->step_y;
        break;
    case SWAP_AXES_NODE: {
        i64 step_x = image->step_x;
        image->step_x = image->step_y;
        image->step_y = step_x;
        break;
    }
    case RESIZE_NODE:
        add_resize(self, n, source, state);
        break;
    case BORDER_NODE:
    case EXTEND_NODE:
        add_step(self, state, n->kind == BORDER_NODE ? BORDER : EXTEND, state->wanted)->with.border = n->border;
        break;
    case LOOK_UP_NODE:
        add_look_up(self, state, staged(self, n->bytes));
        break;
    case ADJUST_NODE:
        add_adjustment(self, n, state);
        break;
    case EQUALIZE_NODE:
    case AUTOCONTRAST_NODE:
        add_tone_curve(self, n, state, n->kind == EQUALIZE_NODE ? EQUALIZING_TABLE : STRETCHING_TABLE);
        break;
    case SHARPEN_NODE:
        add_step(self, state, SHARPEN, state->wanted)->with.adjustment = n->adjustment;
        break;
    case BLUR_NODE:
        add_blur(self, n, state);
        break;
    case BOX_BLUR_NODE:
        for (int pass = 0; pass < n->box_blur.passes; pass++)
            add_step(self, state, BOX_PASS, whole(n))->with.box_pass = n->box_blur.weights;
        break;
    case WARP_NODE:
        add_warp(self, n, state);
        break;
    case REMAP_NODE: {
        task *step = add_step(self, state, REMAP, whole(n));
        step->table = staged(self, n->remap.places);
        step->with.fill = n->remap.fill;
        break;
    }
    case OUTPUT_NODE:
        add_output(self, n, state);
        break;
    }
    image->width = n->width, image->height = n->height, image->channels = n->channels;
}

static bool has_source(const node *n) { return n->kind != JPEG_NODE && n->kind != PIXELS_NODE && n->kind != KEPT_NODE; }

static bool add_sample(scheduler *self, const sample *one) {
    const node *nodes = (const node *)(self->memory + one->nodes_at);
    size_t count = (size_t)(one->end - one->nodes_at) / sizeof(node);
    result *results = calloc(count + 1, sizeof *results);
    if (!results) return false;
    self->current = one;
    for (size_t number = count; number--;) {
        const node *n = &nodes[number];
        if (n->kind == OUTPUT_NODE) results[number].wanted = whole(n);
        if (!has_source(n)) continue;
        box read = box_read(n, &nodes[n->source], results[number].wanted);
        results[n->source].wanted = joined(results[n->source].wanted, read);
    }
    for (size_t number = 0; number < count; number++) {
        const node *n = &nodes[number];
        if (has_source(n)) results[number].image = results[n->source].image;
        results[number].ready = has_source(n) ? results[n->source].ready : FIRST_ROUND;
        add_node(self, n, &nodes[n->source], &results[number]);
    }
    free(results);
    return true;
}

bool measure(u8 *memory, const sample *one, needs *total) {
    scheduler self = {.memory = memory};
    bool succeeded = add_sample(&self, one);
    *total = self.used;
    return succeeded;
}

/* A counting sort of the tasks by their stage. */
static span sort_into_launches(scheduler *self) {
    int stage_count = self->rounds_end + self->fields, used = 0;
    planned_launch *launches = calloc((size_t)stage_count + 1, sizeof *launches);
    if (!launches) return (span){NULL, 0};
    for (i64 number = 0; number < self->used.tasks; number++) {
        if (self->stages[number] < 0) self->stages[number] = self->rounds_end - 1 - self->stages[number];
        launches[self->stages[number]].share_count++;
    }
    i64 shares_at = self->where.table_at + self->used.tasks * (i64)sizeof(task);
    for (int stage = 0; stage < stage_count; stage++) {
        i64 size = launches[stage].share_count * (i64)sizeof(share);
        int kernel = stage >= self->rounds_end ? CONVERT_KERNEL : least(stage, STEP_KERNEL);
        launches[stage] = (planned_launch){kernel, 0, most(stage - self->rounds_end, 0), self->where.table_at, shares_at, 0};
        shares_at += size;
    }
    for (int number = 0; number < self->used.tasks; number++) {
        planned_launch *own = &launches[self->stages[number]];
        ((share *)(self->memory + own->shares_at))[own->share_count++] = (share){(int)own->blocks, number};
        own->blocks += divided_up(self->tasks[number].items, items_in_block((int)own->kernel));
    }
    for (int stage = 0; stage < stage_count; stage++)
        if (launches[stage].blocks) launches[used++] = launches[stage];
    return (span){(const uint8_t *)launches, (size_t)used * sizeof *launches};
}

span schedule(u8 *memory, const sample *samples, size_t count, const places *where) {
    scheduler self = {.memory = memory, .where = *where, .tasks = (task *)(memory + where->table_at)};
    self.stages = malloc(((size_t)where->tasks + 1) * sizeof(int));
    bool succeeded = self.stages;
    for (size_t number = 0; succeeded && number < count; number++) succeeded = add_sample(&self, &samples[number]);
    span launches = succeeded ? sort_into_launches(&self) : (span){NULL, 0};
    free(self.stages);
    return launches;
}
