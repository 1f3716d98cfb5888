/* Lays a layer's codes out in panels of [step][column]. */
#include "ops/dense/code_matrix.h"

#include "storage/packing.h"

#include <string.h>

enum {
    /* Two weights are at most 510 from their zero points, and each share takes 127 or more. */
    MOST_SHARES = 5,
    WIDEST_STEP = PTQ_MOST_CODE_COLUMNS * PTQ_STEP_BYTES,
    /* A panel and the next, which is fetched meanwhile, should fit the second-level cache. */
    LARGEST_PANEL = 384 << 10,
};

#define NO_WEIGHT SIZE_MAX

typedef struct packer {
    const ptq_matrix_source *source;
    const ptq_code_kernel *kernel;
    ptq_arena *arena;
    size_t step_count;
    size_t *places; /* within a column, of each element of each step */
    int32_t *totals;
    /* For one panel at a time. */
    int8_t *shares;
    uint32_t *repeats;
} packer;

/* By element of a step. Beyond the panel's columns all stay 0. */
typedef struct step_tables {
    uint8_t gathered[WIDEST_STEP];
    int16_t zeros[WIDEST_STEP], weights[WIDEST_STEP];
    uint32_t totals[WIDEST_STEP];
} step_tables;

/* Where within a column each element of each step lies in the source. */
static void find_places(const ptq_matrix_source *source, size_t *places)
{
    const ptq_depth *depth = &source->depth;
    const size_t slots = ptq_run_steps(depth) * PTQ_STEP_BYTES / depth->element_size;
    size_t *place = places, tap = 0, channel = 0;

    for (size_t run = 0; run < depth->runs; run++) {
        const size_t lead = ptq_run_lead(depth, run);

        for (size_t slot = 0; slot < slots; slot++) {
            if (slot < lead || slot >= lead + depth->length) {
                *place++ = NO_WEIGHT;
                continue;
            }
            *place++ = tap * source->tap_stride + channel * source->channel_stride;
            if (++channel == source->channels)
                tap++, channel = 0;
        }
    }
}

/* Inlined, so that neighbouring columns get a loop of their own. */
static inline void gather_columns(uint8_t *restrict to, const uint8_t *restrict from,
                                  const size_t *place, size_t columns, size_t stride)
{
    const uint8_t *a = from + place[0], *b = from + place[1];
    const uint8_t *c = from + place[2], *d = from + place[3];

    for (size_t i = 0; i < columns; i++, to += PTQ_STEP_BYTES) {
        to[0] = a[i * stride];
        to[1] = b[i * stride];
        to[2] = c[i * stride];
        to[3] = d[i * stride];
    }
}

/* One step's bytes as the layer has them. An element without a weight gets the zero point. */
static void gather_step(const packer *p, const uint8_t *from, size_t step, size_t columns,
                        const int16_t *zeros, uint8_t *to)
{
    const size_t *place = p->places + step * PTQ_STEP_BYTES, stride = p->source->column_stride;

    if (place[0] == NO_WEIGHT || place[PTQ_STEP_BYTES - 1] == NO_WEIGHT)
        for (size_t i = 0; i < columns * PTQ_STEP_BYTES; i++)
            to[i] = place[i % PTQ_STEP_BYTES] == NO_WEIGHT
                        ? (uint8_t)zeros[i] ^ p->source->layer->sign_bit
                        : from[place[i % PTQ_STEP_BYTES] + i / PTQ_STEP_BYTES * stride];
    else if (stride == 1)
        gather_columns(to, from, place, columns, 1);
    else
        gather_columns(to, from, place, columns, stride);
}

static int16_t clamp(int16_t value, int16_t least, int16_t most)
{
    value = (int16_t)PTQ_MAX(value, least);
    return (int16_t)PTQ_MIN(value, most);
}

/* Moves as much of each pair into `share` as one step can hold. False when nothing is left. */
static bool take_share(int16_t *restrict weights, int8_t *restrict share, size_t pairs,
                       int16_t limit)
{
    int16_t left = 0;

    for (size_t i = 0; i < pairs; i++, weights += 2, share += 2) {
        const int16_t first = clamp(weights[0], INT8_MIN, INT8_MAX);
        const int16_t second = clamp(clamp(weights[1], INT8_MIN, INT8_MAX),
                                     (int16_t)(-limit - first), (int16_t)(limit - first));

        share[0] = (int8_t)first;
        share[1] = (int8_t)second;
        weights[0] = (int16_t)(weights[0] - first);
        weights[1] = (int16_t)(weights[1] - second);
        left = (int16_t)(left | weights[0] | weights[1]);
    }
    return left;
}

static void share_step(const packer *p, step_tables *t, size_t step, ptq_panel *panel)
{
    const size_t count = panel->columns * PTQ_STEP_BYTES;
    const size_t size = ptq_round_up(panel->columns, p->kernel->lanes) * PTQ_STEP_BYTES;
    const int16_t limit = p->kernel->limits_pairs ? PTQ_PAIR_LIMIT : -2 * INT8_MIN;
    const uint8_t sign_bit = p->source->layer->sign_bit;

    for (size_t i = 0; i < count; i++) {
        t->weights[i] = (int16_t)((t->gathered[i] ^ sign_bit) - t->zeros[i]);
        t->totals[i] += (uint32_t)t->weights[i];
    }
    for (size_t at = step; take_share(t->weights, p->shares + at * size, size / 2, limit);) {
        at = p->step_count + panel->listed_count;
        p->repeats[panel->listed_count++] = (uint32_t)step;
    }
}

static ptq_status keep_shares(const packer *p, ptq_panel *panel, ptq_error *err)
{
    const size_t count = p->step_count + panel->listed_count;
    const size_t step_bytes = ptq_code_step_bytes(p->kernel, panel->columns);
    const size_t bytes = count * step_bytes;
    const int64_t vector = (int64_t)p->kernel->lanes * PTQ_STEP_BYTES;
    const bool couples = p->kernel->limits_pairs && p->source->layer->constant;
    uint32_t *listed;
    uint8_t *kept;

    PTQ_NEW(kept, p->arena, bytes, err);
    PTQ_NEW(listed, p->arena, couples ? count : panel->listed_count, err);
    panel->weights = kept;
    panel->listed = p->repeats;
    if (couples && ptq_couple_steps(p->shares, p->step_count, step_bytes, kept, listed, panel))
        return PTQ_OK;
    panel->listed = memcpy(listed, p->repeats, panel->listed_count * sizeof *listed);
    if (p->kernel->word == PTQ_INT4_WORD)
        ptq_pack_halves(kept, p->shares, &(ptq_shape){2, {2 * (int64_t)bytes / vector, vector}}, 1);
    else
        memcpy(kept, p->shares, bytes);
    return PTQ_OK;
}

static ptq_status pack_panel(const packer *p, size_t origin, ptq_panel *panel, ptq_error *err)
{
    const ptq_product *layer = p->source->layer;
    uint32_t *totals = (uint32_t *)p->totals + panel->first_column;
    step_tables t = {0};

    for (size_t i = 0; i < panel->columns * PTQ_STEP_BYTES; i++)
        t.zeros[i] = (int16_t)layer->weight_zeros[panel->first_column + i / PTQ_STEP_BYTES];
    for (size_t step = 0; step < p->step_count; step++) {
        gather_step(p, (const uint8_t *)layer->weights + origin, step, panel->columns, t.zeros,
                    t.gathered);
        share_step(p, &t, step, panel);
    }
    for (size_t i = 0; i < panel->columns * PTQ_STEP_BYTES; i++)
        totals[i / PTQ_STEP_BYTES] += t.totals[i];
    return keep_shares(p, panel, err);
}

static size_t widest_panel(const packer *p)
{
    const ptq_code_kernel *kernel = p->kernel;
    size_t columns = kernel->columns;

    while (columns > 2 * kernel->lanes &&
           p->step_count * ptq_code_step_bytes(kernel, columns) > LARGEST_PANEL)
        columns -= kernel->lanes;
    return columns;
}

static ptq_status pack_panels(const packer *p, ptq_code_matrix *matrix, ptq_error *err)
{
    const ptq_matrix_source *source = p->source;
    const size_t per_group = ptq_divide_up(source->columns, widest_panel(p));
    ptq_panel *panel;

    matrix->panel_count = source->groups * per_group;
    PTQ_NEW(panel, p->arena, matrix->panel_count, err);
    matrix->panels = panel;
    for (size_t group = 0; group < source->groups; group++)
        for (size_t done = 0, to_come = per_group; to_come; to_come--, done += panel++->columns) {
            panel->first_column = group * source->columns + done;
            panel->columns = ptq_even_panel(source->columns - done, to_come, p->kernel->lanes);
            panel->input_offset = group * source->channels;
            PTQ_TRY(pack_panel(
                p, source->first + group * source->group_stride + done * source->column_stride,
                panel, err));
        }
    return PTQ_OK;
}

static ptq_status pack(packer *p, ptq_arena *temporary, ptq_code_matrix *matrix, ptq_error *err)
{
    const ptq_product *layer = p->source->layer;
    const size_t width =
        ptq_round_up(PTQ_MIN(p->source->columns, widest_panel(p)), p->kernel->lanes);
    uint32_t *bias;

    if (p->step_count > UINT32_MAX)
        return ptq_fail(err, PTQ_ERR_MODEL, "its matrices are too large");
    PTQ_NEW(bias, p->arena, matrix->columns + PTQ_SPARE_COLUMNS, err);
    PTQ_NEW(p->totals, p->arena, matrix->columns, err);
    PTQ_NEW(p->places, temporary, p->step_count * PTQ_STEP_BYTES, err);
    PTQ_NEW(p->shares, temporary, MOST_SHARES * p->step_count * width * PTQ_STEP_BYTES, err);
    PTQ_NEW(p->repeats, temporary, MOST_SHARES * p->step_count, err);
    find_places(p->source, p->places);
    PTQ_TRY(pack_panels(p, matrix, err));
    for (size_t c = 0; c < matrix->columns; c++)
        bias[c] = ptq_code_bias(layer, p->kernel, c, p->totals[c]);
    matrix->bias = (const int32_t *)bias;
    matrix->totals = p->totals;
    return PTQ_OK;
}

ptq_status ptq_code_matrix_pack(const ptq_matrix_source *source, const ptq_integer_kernels *kernels,
                                ptq_arena *arena, ptq_code_matrix *matrix, ptq_error *err)
{
    packer p = {
        .source = source,
        .kernel = source->layer->fits_int4 ? &kernels->int4 : &kernels->int8,
        .arena = arena,
        .step_count = source->depth.runs * ptq_run_steps(&source->depth),
    };
    ptq_arena temporary = {0};

    *matrix = (ptq_code_matrix){.kernel = p.kernel,
                                .step_count = p.step_count,
                                .columns = source->groups * source->columns};
    const ptq_status status = pack(&p, &temporary, matrix, err);
    ptq_arena_free(&temporary);
    return status;
}
