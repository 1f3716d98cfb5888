/* GPTQ with a block-diagonal Hessian: each part of a wide layer's channels is rounded by itself. A
 * step that parts share is that of nearest rounding. */
#include "methods/gptq/fit.h"

#include "exec/tasks.h"
#include "storage/storage.h"
#include "tensor/strided.h"

#include <string.h>

/* Each pair of neighbouring channels stays together, since a limit may tie their codes. */
bool ptq_can_round_in_parts(const ptq_grid *grid, size_t columns, size_t taps, size_t parts)
{
    const size_t width = columns / parts;

    if (columns / taps % (2 * parts))
        return false;
    return grid->block >= columns ||
           (taps == 1 && width > grid->block &&
            width % (grid->joint ? grid->joint->length : grid->block) == 0);
}

/* Between a matrix with steps in blocks and one of its parts, the way that `takes` says. */
static void copy_steps(const ptq_fit *whole, const ptq_fit *part, size_t index, bool takes)
{
    const size_t blocks = part->rounded.blocks;

    for (size_t row = 0; row < whole->problem.rows; row++) {
        ptq_grid_step *own = part->rounded.steps + row * blocks;
        ptq_grid_step *place = whole->rounded.steps + row * whole->rounded.blocks + index * blocks;

        memcpy(takes ? own : place, takes ? place : own, blocks * sizeof *own);
    }
}

/* The same for weights or codes. */
static void copy_part(const ptq_layer_inputs *inputs, const ptq_problem *part, size_t index,
                      bool takes, void *matrix, void *values, size_t element_size)
{
    const size_t width = inputs->part_channels;
    const ptq_shape shape = {2, {(int64_t)(part->rows * part->columns / width), (int64_t)width}};
    const ptq_strides wide = {{(int64_t)(inputs->parts * width), 1}},
                      narrow = {{(int64_t)width, 1}};
    char *first = (char *)matrix + index * width * element_size;

    if (takes)
        ptq_copy_strided(values, &narrow, first, &wide, &shape, element_size);
    else
        ptq_copy_strided(first, &wide, values, &narrow, &shape, element_size);
}

static ptq_status take_part(const ptq_layer_inputs *inputs, const ptq_fit *whole, size_t index,
                            ptq_arena *arena, ptq_fit *part, ptq_error *err)
{
    ptq_problem *problem = &part->problem;
    float *weights;

    *part = *whole;
    problem->columns /= inputs->parts;
    problem->importance = NULL;
    if (whole->rounded.blocks == 1) {
        problem->grid.block = problem->columns;
        problem->one_scale = true; /* so that the steps stay */
    } else {
        part->rounded.blocks /= inputs->parts;
        PTQ_RESERVE(part->rounded.steps, arena, problem->rows * part->rounded.blocks, err);
        copy_steps(whole, part, index, true);
    }
    PTQ_RESERVE(weights, arena, problem->rows * problem->columns, err);
    PTQ_RESERVE(part->rounded.codes, arena, problem->rows * problem->columns, err);
    PTQ_NEW(part->shifts, arena, problem->rows, err);
    copy_part(inputs, problem, index, true, (float *)whole->problem.weights, weights,
              sizeof *weights);
    copy_part(inputs, problem, index, true, whole->rounded.codes, part->rounded.codes, 1);
    problem->weights = weights;
    return PTQ_OK;
}

static ptq_status fit_part(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const ptq_rounding_task *whole = context;
    ptq_layer_inputs inputs = *whole->inputs;
    ptq_rounding_task task = *whole;

    PTQ_NEW(task.fits, scratch, task.count, err);
    for (size_t i = 0; i < task.count; i++)
        PTQ_TRY(take_part(&inputs, &whole->fits[i], index, scratch, &task.fits[i], err));

    const size_t offset = index * (inputs.fitted + inputs.held) * task.fits->problem.columns;
    inputs.inputs += offset;
    inputs.drift = inputs.drift ? inputs.drift + offset : NULL;
    task.inputs = &inputs;
    PTQ_TRY(ptq_fit_group(&task, 0, scratch, err));
    for (size_t i = 0; i < task.count; i++) {
        const ptq_fit *fit = &whole->fits[i];

        copy_part(&inputs, &task.fits[i].problem, index, false, fit->rounded.codes,
                  task.fits[i].rounded.codes, 1);
        if (fit->rounded.blocks > 1)
            copy_steps(fit, &task.fits[i], index, false);
        cblas_saxpy((int)fit->problem.rows, 1, task.fits[i].shifts, 1, fit->shifts, 1);
    }
    return PTQ_OK;
}

ptq_status ptq_fit_parts(const ptq_rounding_task *task, ptq_error *err)
{
    return ptq_run_tasks(NULL, task->inputs->parts, (ptq_tasks){fit_part, task}, err);
}
