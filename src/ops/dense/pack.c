/* Lays a layer's weights out in panels of [step][column]. */
#include "ops/dense/matrix.h"

#include "graph/packing.h"

#include <string.h>

enum {
    /* Steps gathered together, so that both the source and the panel are touched by whole lines. */
    GATHERED_STEPS = 16,
    /* Two weights are at most 510 from their zero points, and each repeat takes 127 or more. */
    MOST_REPEATS = 5,
};

#define NO_WEIGHT SIZE_MAX

typedef struct packer {
    const ptq_matrix_source *source;
    const ptq_gemm_kernel *kernel;
    ptq_arena *arena;
    size_t step_count;
    size_t *places; /* within a column, of each element of each step */
    uint32_t *bias;
    /* For one panel of codes at a time; NULL for floats. */
    int16_t *centred;
    int8_t *shares;
    size_t *order;
} packer;

static void find_places(const packer *p)
{
    const ptq_matrix_source *source = p->source;
    const ptq_depth *depth = &source->depth;
    const size_t slots = ptq_run_steps(depth) * PTQ_STEP_BYTES / depth->element_size;
    size_t *place = p->places, tap = 0, channel = 0;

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

/* A step is one channel of one tap. A few channels go through all their taps together, since those
 * are neighbours in the source. */
static ptq_status pack_floats(const packer *p, size_t origin, ptq_panel *panel, ptq_error *err)
{
    const ptq_matrix_source source = *p->source;
    const size_t width = ptq_round_up(panel->columns, p->kernel->lanes);
    float *packed;

    PTQ_NEW(packed, p->arena, p->step_count * width, err);
    for (size_t first = 0; first < source.channels; first += GATHERED_STEPS) {
        const size_t count = PTQ_MIN(GATHERED_STEPS, source.channels - first);

        for (size_t step = first; step < p->step_count; step += source.channels) {
            const float *from = (const float *)source.layer->weights + origin + p->places[step];
            float *to = packed + step * width;

            for (size_t column = 0; column < panel->columns; column++)
                for (size_t i = 0; i < count; i++)
                    to[i * width + column] =
                        from[column * source.column_stride + i * source.channel_stride];
        }
    }
    panel->weights = (const uint8_t *)packed;
    panel->step_count = p->step_count;
    return PTQ_OK;
}

/* Gathers some steps into `centred`, and takes the input's zero point out of the bias. */
static void gather_codes(const packer *p, size_t origin, const ptq_panel *panel, size_t width,
                         size_t first_step, size_t steps)
{
    const ptq_product layer = *p->source->layer;

    memset(p->centred, 0, steps * width * PTQ_STEP_BYTES * sizeof *p->centred);
    for (size_t column = 0; column < panel->columns; column++) {
        const size_t channel = panel->first_column + column;
        const size_t start = origin + column * p->source->column_stride;
        const size_t *place = p->places + first_step * PTQ_STEP_BYTES;
        int16_t *to = p->centred + column * PTQ_STEP_BYTES;
        int sum = 0;

        for (size_t step = 0; step < steps; step++, to += width * PTQ_STEP_BYTES)
            for (int i = 0; i < PTQ_STEP_BYTES; i++, place++)
                if (*place != NO_WEIGHT) {
                    to[i] = (int16_t)ptq_product_code(&layer, start + *place, channel);
                    sum += to[i];
                }
        p->bias[channel] -= (uint32_t)(sum * layer.input_zero);
    }
}

static int16_t clamp(int16_t value, int16_t least, int16_t most)
{
    value = (int16_t)PTQ_MAX(value, least);
    return (int16_t)PTQ_MIN(value, most);
}

/* Moves as much of each pair into `share` as one step can hold. False when nothing is left. */
static bool take_share(int16_t *restrict weights, int8_t *restrict share, size_t pairs)
{
    int16_t left = 0;

    for (size_t i = 0; i < pairs; i++, weights += 2, share += 2) {
        const int16_t first = clamp(weights[0], INT8_MIN, INT8_MAX);
        const int16_t second =
            clamp(clamp(weights[1], INT8_MIN, INT8_MAX), (int16_t)(-PTQ_PAIR_LIMIT - first),
                  (int16_t)(PTQ_PAIR_LIMIT - first));

        share[0] = (int8_t)first;
        share[1] = (int8_t)second;
        weights[0] = (int16_t)(weights[0] - first);
        weights[1] = (int16_t)(weights[1] - second);
        left = (int16_t)(left | weights[0] | weights[1]);
    }
    return left;
}

static ptq_status keep_shares(const packer *p, ptq_panel *panel, ptq_error *err)
{
    const size_t bytes = panel->step_count * ptq_panel_step_bytes(p->kernel, panel->columns);
    const int64_t vector = (int64_t)p->kernel->lanes * PTQ_STEP_BYTES;
    uint8_t *kept;

    PTQ_NEW(kept, p->arena, bytes, err);
    if (p->kernel->nibbles)
        ptq_pack_halves(kept, p->shares, &(ptq_shape){2, {2 * (int64_t)bytes / vector, vector}}, 1);
    else
        memcpy(kept, p->shares, bytes);
    panel->weights = kept;
    return PTQ_OK;
}

static ptq_status pack_codes(const packer *p, size_t origin, ptq_panel *panel, ptq_error *err)
{
    const size_t width = ptq_round_up(panel->columns, p->kernel->lanes);
    const size_t step_size = width * PTQ_STEP_BYTES;
    size_t count = 0;

    for (size_t step = 0; step < p->step_count; step++) {
        int16_t *weights = p->centred + step % GATHERED_STEPS * step_size;

        if (step % GATHERED_STEPS == 0)
            gather_codes(p, origin, panel, width, step,
                         PTQ_MIN(GATHERED_STEPS, p->step_count - step));
        do
            p->order[count] = step;
        while (take_share(weights, p->shares + count++ * step_size, step_size / 2));
    }
    panel->step_count = count;
    PTQ_TRY(keep_shares(p, panel, err));
    if (count > p->step_count) {
        panel->order = ptq_arena_copy(p->arena, p->order, count * sizeof *p->order);
        PTQ_TRY_MEMORY(panel->order, err);
    }
    return PTQ_OK;
}

static ptq_status pack_panels(const packer *p, ptq_matrix *matrix, ptq_error *err)
{
    const ptq_matrix_source *source = p->source;
    const size_t per_group = ptq_divide_up(source->columns, p->kernel->columns);
    const size_t lanes = p->kernel->lanes;
    ptq_panel *panel;

    matrix->panel_count = source->groups * per_group;
    PTQ_NEW(panel, p->arena, matrix->panel_count, err);
    matrix->panels = panel;
    for (size_t group = 0; group < source->groups; group++)
        for (size_t done = 0, to_come = per_group; to_come; to_come--, done += panel++->columns) {
            /* Panels of even width, because a narrow last one would run poorly. */
            const size_t left = source->columns - done;
            const size_t even = ptq_round_up(ptq_divide_up(left, to_come), lanes);
            const size_t origin =
                source->first + group * source->group_stride + done * source->column_stride;

            panel->first_column = group * source->columns + done;
            panel->columns = PTQ_MIN(even, left);
            panel->input_offset = group * source->channels * source->depth.element_size;
            PTQ_TRY((p->centred ? pack_codes : pack_floats)(p, origin, panel, err));
        }
    return PTQ_OK;
}

static ptq_status pack(packer *p, ptq_arena *temporary, ptq_matrix *matrix, ptq_error *err)
{
    const size_t step_size = p->kernel->columns * PTQ_STEP_BYTES;

    p->bias = ptq_arena_copy(p->arena, p->source->layer->bias, matrix->columns * sizeof *p->bias);
    PTQ_TRY_MEMORY(p->bias, err);
    matrix->bias = p->bias;
    PTQ_NEW(p->places, temporary, p->step_count * PTQ_STEP_BYTES, err);
    if (p->source->layer->integer) {
        PTQ_NEW(p->centred, temporary, GATHERED_STEPS * step_size, err);
        PTQ_NEW(p->shares, temporary, MOST_REPEATS * p->step_count * step_size, err);
        PTQ_NEW(p->order, temporary, MOST_REPEATS * p->step_count, err);
    }
    find_places(p);
    return pack_panels(p, matrix, err);
}

ptq_status ptq_matrix_pack(const ptq_matrix_source *source, const ptq_dense_kernels *kernels,
                           ptq_arena *arena, ptq_matrix *matrix, ptq_error *err)
{
    packer p = {
        .source = source,
        .kernel = source->layer->fits_int4 ? &kernels->gemm_u8s4
                  : source->layer->integer ? &kernels->gemm_u8s8
                                           : &kernels->gemm_f32,
        .arena = arena,
        .step_count = source->depth.runs * ptq_run_steps(&source->depth),
    };
    ptq_arena temporary = {0};

    *matrix = (ptq_matrix){.kernel = p.kernel, .columns = source->groups * source->columns};
    const ptq_status status = pack(&p, &temporary, matrix, err);
    ptq_arena_free(&temporary);
    return status;
}
