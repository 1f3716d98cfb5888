#include "methods/excerpt.h"

#include "config/tuning.h"
#include "ops/dense/strided_product.h"
#include "storage/input_rounding.h"

static ptq_status find_energy(const ptq_rounding_task *task, const ptq_problem *problem,
                              const float *inputs, const float *weights, ptq_arena *scratch,
                              double *energy, ptq_error *err)
{
    const size_t held = task->inputs->held, columns = problem->columns;
    float *outputs;

    PTQ_NEW(outputs, scratch, held * problem->rows, err);
    PTQ_TRY(ptq_multiply_strided(
        task->kernels,
        (ptq_strided_product){held, problem->rows, columns, ptq_rows_at(inputs, columns),
                              ptq_columns_at(weights, columns), .out = outputs},
        err));
    *energy = ptq_row_dot(outputs, outputs, held * problem->rows);
    return PTQ_OK;
}

ptq_status ptq_excerpt_error(const ptq_rounding_task *task, const ptq_fit *fit, size_t input_block,
                             ptq_arena *scratch, double *error, ptq_error *err)
{
    const ptq_problem *problem = &fit->problem;
    const size_t columns = problem->columns, count = task->inputs->held * columns;
    const float *held = task->inputs->inputs + task->inputs->fitted * columns;
    float *misses;
    double of_inputs;

    PTQ_NEW(misses, scratch, PTQ_MAX(problem->rows * columns, count), err);
    for (size_t row = 0; row < problem->rows; row++)
        ptq_rounding_errors(problem, &fit->rounded, row, misses + row * columns);
    PTQ_TRY(find_energy(task, problem, held, misses, scratch, error, err));
    if (!input_block)
        return PTQ_OK;
    ptq_round_input(&(ptq_input_rounding){PTQ_I8, true, .block = input_block}, held, count, columns,
                    misses);
    for (size_t i = 0; i < count; i++)
        misses[i] -= held[i];
    PTQ_TRY(find_energy(task, problem, misses, problem->weights, scratch, &of_inputs, err));
    *error += ptq_input_noise_share * of_inputs;
    return PTQ_OK;
}
