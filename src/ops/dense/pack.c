/* Lays a layer's float weights out in panels of [step][column]. */
#include "ops/dense/code_matrix.h"

/* Steps gathered together, so that both the source and the panel are touched by whole lines. */
enum { GATHERED_STEPS = 16 };

typedef struct packer {
    const ptq_matrix_source *source;
    const ptq_gemm_kernel *kernel;
    ptq_arena *arena;
    size_t step_count;
    size_t *places; /* within a column, of each element of each step */
} packer;

void ptq_matrix_find_places(const ptq_matrix_source *source, size_t *places)
{
    const ptq_depth *depth = &source->depth;
    const size_t slots = ptq_run_steps(depth) * PTQ_STEP_BYTES / depth->element_size;
    size_t *place = places, tap = 0, channel = 0;

    for (size_t run = 0; run < depth->runs; run++) {
        const size_t lead = ptq_run_lead(depth, run);

        for (size_t slot = 0; slot < slots; slot++) {
            if (slot < lead || slot >= lead + depth->length) {
                *place++ = PTQ_NO_WEIGHT;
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

static ptq_status pack_panels(const packer *p, ptq_matrix *matrix, ptq_error *err)
{
    const ptq_matrix_source *source = p->source;
    const size_t per_group = ptq_divide_up(source->columns, p->kernel->columns);
    ptq_panel *panel;

    matrix->panel_count = source->groups * per_group;
    PTQ_NEW(panel, p->arena, matrix->panel_count, err);
    matrix->panels = panel;
    for (size_t group = 0; group < source->groups; group++)
        for (size_t done = 0, to_come = per_group; to_come; to_come--, done += panel++->columns) {
            const size_t origin =
                source->first + group * source->group_stride + done * source->column_stride;

            panel->first_column = group * source->columns + done;
            panel->columns = ptq_even_panel(source->columns - done, to_come, p->kernel->lanes);
            panel->input_offset = group * source->channels * source->depth.element_size;
            PTQ_TRY(pack_floats(p, origin, panel, err));
        }
    return PTQ_OK;
}

static ptq_status pack(packer *p, ptq_arena *temporary, ptq_matrix *matrix, ptq_error *err)
{
    matrix->bias =
        ptq_arena_copy(p->arena, p->source->layer->bias, matrix->columns * sizeof(float));
    PTQ_TRY_MEMORY(matrix->bias, err);
    PTQ_NEW(p->places, temporary, p->step_count, err);
    ptq_matrix_find_places(p->source, p->places);
    return pack_panels(p, matrix, err);
}

static ptq_status pack_codes(const ptq_matrix_source *source, const ptq_kernels *kernels,
                             ptq_arena *arena, ptq_matrix *matrix, ptq_error *err)
{
    ptq_code_matrix *codes;

    PTQ_NEW(codes, arena, 1, err);
    *matrix = (ptq_matrix){.codes = codes};
    return ptq_code_matrix_pack(source, &kernels->integer, arena, codes, err);
}

ptq_status ptq_matrix_pack(const ptq_matrix_source *source, const ptq_kernels *kernels,
                           ptq_arena *arena, ptq_matrix *matrix, ptq_error *err)
{
    packer p = {
        .source = source,
        .kernel = &kernels->dense.gemm_f32,
        .arena = arena,
        .step_count = source->depth.runs * ptq_run_steps(&source->depth),
    };
    ptq_arena temporary = {0};

    if (source->layer->integer)
        return pack_codes(source, kernels, arena, matrix, err);
    *matrix = (ptq_matrix){.kernel = p.kernel, .columns = source->groups * source->columns};
    const ptq_status status = pack(&p, &temporary, matrix, err);
    ptq_arena_free(&temporary);
    return status;
}
