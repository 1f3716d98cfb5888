#include "api/handles.h"
#include "api/tensors/matrix.h"

#include "check/metrics/metrics.h"
#include "methods/rounding.h"
#include "storage/packing.h"

#include <math.h>
#include <string.h>

ptq_status ptq_quantized_scale_count(ptq_context *context, const ptq_quantized *tensor,
                                     size_t *count)
{
    ptq_coded_matrix matrix;

    PTQ_NEED(context, tensor && count);
    PTQ_TRY(ptq_api_end(context, ptq_coded_matrix_read(tensor, &matrix, &context->err)));
    *count = ptq_coded_matrix_scale_count(&matrix);
    return PTQ_OK;
}

static ptq_status read_options(const ptq_quantize_options *given, const ptq_coded_matrix *matrix,
                               ptq_quantize_options *options, ptq_error *err)
{
    const uint64_t known =
        PTQ_QUANTIZE_KEEP_SCALES | PTQ_QUANTIZE_AVOID_SATURATION | PTQ_QUANTIZE_THOROUGH;

    PTQ_TRY(ptq_sized_read(given, options, "PTQ_QUANTIZE_OPTIONS_INIT", err));
    PTQ_TRY(ptq_flags_check(options->flags, known, err));
    if (options->flags & PTQ_QUANTIZE_KEEP_SCALES && options->inputs)
        return ptq_fail(err, PTQ_ERR_USAGE, "GPTQ fits scales of its own; give scales or inputs");
    if (options->flags & PTQ_QUANTIZE_AVOID_SATURATION && matrix->given.zero_points)
        return ptq_fail(err, PTQ_ERR_USAGE, "only a symmetric tensor can avoid saturation");
    return PTQ_OK;
}

static ptq_problem problem_of(const ptq_coded_matrix *matrix, uint64_t flags)
{
    const bool asymmetric = matrix->given.zero_points;
    const bool narrow =
        matrix->given.bits == 8 && !asymmetric && !(flags & PTQ_QUANTIZE_KEEP_SCALES);

    return (ptq_problem){
        .grid = {.min = matrix->min + narrow,
                 .max = matrix->max,
                 .block = matrix->block,
                 .asymmetric = asymmetric,
                 .pair_limit = flags & PTQ_QUANTIZE_AVOID_SATURATION && matrix->given.bits == 8},
        .rows = matrix->rows,
        .columns = matrix->columns,
        .group_rows = matrix->rows,
        .one_scale = matrix->given.scaling == PTQ_SCALE_PER_TENSOR,
        .taps = 1,
        .kernel_width = 1,
    };
}

static ptq_status require_finite(const ptq_tensor *tensor, const char *what, ptq_error *err)
{
    if (ptq_tensor_is_below(tensor, 0x1p64F))
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA, "the %s hold NaN, infinity or values above 1e19", what);
}

static ptq_status read_rows(const ptq_view *view, const ptq_coded_matrix *matrix, ptq_arena *arena,
                            const float **rows, ptq_error *err)
{
    ptq_strided values;
    ptq_tensor loaded;
    ptq_shape shape;

    PTQ_TRY(ptq_view_read(view, &values, err));
    PTQ_TRY(ptq_shape_read(matrix->given.rank, matrix->given.shape, &shape, err));
    if (!ptq_shape_equal(&shape, &values.tensor.shape))
        return ptq_fail(err, PTQ_ERR_USAGE, "the values are %s, but the result is %s",
                        ptq_shape_print(&values.tensor.shape).text, ptq_shape_print(&shape).text);
    values = ptq_strided_moved(&values, matrix->given.axis, 0);
    PTQ_TRY(ptq_strided_load(&values, PTQ_F32, arena, &loaded, err));
    *rows = loaded.data;
    return require_finite(&loaded, "values", err);
}

/* Every eighth row is held back, for the solver to judge its choices on. */
static ptq_status gather(const ptq_view *view, size_t columns, ptq_arena *arena,
                         ptq_layer_inputs *evidence, ptq_error *err)
{
    enum { HELD_EVERY = 8 };
    ptq_tensor inputs;

    PTQ_TRY(ptq_view_floats(view, arena, &inputs, err));

    const size_t count = ptq_tensor_count(&inputs) / columns;
    if (count < HELD_EVERY || (size_t)inputs.shape.dims[inputs.shape.rank - 1] != columns)
        return ptq_fail(err, PTQ_ERR_DATA, "the inputs are %s; give at least %d rows of %zu",
                        ptq_shape_print(&inputs.shape).text, HELD_EVERY, columns);
    PTQ_TRY(require_finite(&inputs, "inputs", err));
    *evidence =
        (ptq_layer_inputs){.fitted = count - count / HELD_EVERY, .held = count / HELD_EVERY};
    PTQ_NEW(evidence->inputs, arena, count * columns, err);
    for (size_t row = 0; row < count; row++) {
        const size_t earlier_held = row / HELD_EVERY;
        const bool held = row % HELD_EVERY == HELD_EVERY - 1;
        const size_t place = held ? evidence->fitted + earlier_held : row - earlier_held;

        memcpy(evidence->inputs + place * columns, (const float *)inputs.data + row * columns,
               columns * sizeof(float));
    }
    return PTQ_OK;
}

static ptq_status fit_to_inputs(ptq_context *context, ptq_fit *fit,
                                const ptq_quantize_options *options, ptq_arena *arena)
{
    const ptq_breadth breadth =
        options->flags & PTQ_QUANTIZE_THOROUGH ? PTQ_SEARCH_THOROUGH : PTQ_SEARCH_USUAL;
    ptq_layer_inputs evidence;

    PTQ_TRY(gather(options->inputs, fit->problem.columns, arena, &evidence, &context->err));
    PTQ_TRY(ptq_api_start_threads(context));
    return ptq_round_gptq(&(ptq_rounding_task){fit, 1, &evidence, breadth, context->engine.pool,
                                               .kernels = &context->engine.kernels},
                          arena, &context->err);
}

/* As QuantizeLinear does: it divides, where the solver multiplies, and adds the zero point last. */
static void round_to_steps(const ptq_problem *problem, const ptq_rounded *rounded)
{
    const size_t columns = problem->columns;

    for (size_t row = 0; row < problem->rows; row++) {
        int8_t *codes = rounded->codes + row * columns;

        for (size_t i = 0; i < columns; i++) {
            const ptq_grid_step step =
                rounded->steps[row * rounded->blocks + i / problem->grid.block];
            const float steps = rintf(problem->weights[row * columns + i] / step.scale);

            codes[i] = (int8_t)ptq_grid_round(&problem->grid, steps + (float)step.zero,
                                              i % 2 ? codes[i - 1] : 0);
        }
    }
}

static ptq_status round_to_nearest(const ptq_coded_matrix *matrix, uint64_t flags, ptq_fit *fit,
                                   ptq_arena *arena, ptq_error *err)
{
    ptq_rounded rounded;

    if (flags & PTQ_QUANTIZE_KEEP_SCALES) {
        PTQ_TRY(ptq_coded_matrix_steps(matrix, arena, &rounded, err));
        PTQ_NEW(rounded.codes, arena, matrix->rows * matrix->columns, err);
    } else {
        PTQ_TRY(ptq_fit_steps(&fit->problem, arena, &rounded, err));
    }
    round_to_steps(&fit->problem, &rounded);
    fit->rounded = rounded;
    return PTQ_OK;
}

static ptq_status quantize(ptq_context *context, const ptq_view *values,
                           const ptq_quantize_options *given, const ptq_quantized *result,
                           ptq_arena *arena)
{
    ptq_quantize_options options = PTQ_QUANTIZE_OPTIONS_INIT;
    ptq_error *err = &context->err;
    ptq_coded_matrix matrix;

    PTQ_TRY(ptq_coded_matrix_read(result, &matrix, err));
    PTQ_TRY(read_options(given, &matrix, &options, err));

    ptq_fit fit = {.problem = problem_of(&matrix, options.flags)};
    PTQ_TRY(read_rows(values, &matrix, arena, &fit.problem.weights, err));
    PTQ_TRY(options.inputs ? fit_to_inputs(context, &fit, &options, arena)
                           : round_to_nearest(&matrix, options.flags, &fit, arena, err));
    ptq_coded_matrix_scatter(&matrix, fit.rounded.codes, 1, result->codes);
    for (size_t i = 0; i < ptq_coded_matrix_scale_count(&matrix); i++) {
        result->scales[i] = fit.rounded.steps[i].scale;
        if (result->zero_points)
            result->zero_points[i] = fit.rounded.steps[i].zero;
    }
    return PTQ_OK;
}

ptq_status ptq_quantize(ptq_context *context, const ptq_view *values,
                        const ptq_quantize_options *options, const ptq_quantized *result)
{
    ptq_arena arena = {0};

    PTQ_NEED(context, values && result && result->codes && result->scales);
    const ptq_status status = quantize(context, values, options, result, &arena);
    ptq_arena_free(&arena);
    return ptq_api_end(context, status);
}

static ptq_status dequantize(const ptq_quantized *tensor, float *values, ptq_arena *arena,
                             ptq_error *err)
{
    ptq_coded_matrix matrix;
    ptq_rounded rounded;
    float *rows = values;

    PTQ_TRY(ptq_coded_matrix_read(tensor, &matrix, err));
    PTQ_TRY(ptq_coded_matrix_load(&matrix, arena, &rounded, err));
    if (matrix.given.axis)
        PTQ_NEW(rows, arena, matrix.rows * matrix.columns, err);

    const ptq_problem problem = problem_of(&matrix, 0);
    for (size_t row = 0; row < matrix.rows; row++)
        ptq_decode_row(&problem, &rounded, row, rows + row * matrix.columns);
    if (matrix.given.axis)
        ptq_coded_matrix_scatter(&matrix, rows, sizeof *rows, values);
    return PTQ_OK;
}

ptq_status ptq_dequantize(ptq_context *context, const ptq_quantized *tensor, float *values)
{
    ptq_arena arena = {0};

    PTQ_NEED(context, tensor && tensor->codes && tensor->scales && values);
    const ptq_status status = dequantize(tensor, values, &arena, &context->err);
    ptq_arena_free(&arena);
    return ptq_api_end(context, status);
}

ptq_status ptq_pack_int4(ptq_context *context, const int8_t *codes, size_t count, uint8_t *packed)
{
    PTQ_NEED(context, codes && packed);
    PTQ_TRY(ptq_api_end(context, ptq_codes_check(codes, count, 4, &context->err)));
    ptq_pack_neighbours(packed, codes, count);
    return PTQ_OK;
}

ptq_status ptq_unpack_int4(ptq_context *context, const uint8_t *packed, size_t count, int8_t *codes)
{
    PTQ_NEED(context, packed && codes);
    ptq_unpack_neighbours(codes, packed, count, true);
    return PTQ_OK;
}

static ptq_status measure(const ptq_view *want_view, const ptq_view *got_view, ptq_arena *arena,
                          ptq_metrics *result, ptq_error *err)
{
    ptq_output_records records;
    ptq_output_pair pair;
    ptq_tensor want, got;

    PTQ_TRY(ptq_view_floats(want_view, arena, &want, err));
    PTQ_TRY(ptq_view_floats(got_view, arena, &got, err));
    if (!ptq_shape_equal(&want.shape, &got.shape))
        return ptq_fail(err, PTQ_ERR_USAGE, "the shapes %s and %s differ",
                        ptq_shape_print(&want.shape).text, ptq_shape_print(&got.shape).text);

    const ptq_output_view view = {
        .rule = PTQ_HIGHEST_SCORE, .axis = -1, .background = PTQ_NO_CLASS};
    if (!want.shape.rank)
        want.shape = got.shape = (ptq_shape){1, {1}};
    PTQ_TRY(ptq_output_records_create(&view, PTQ_ALL_FIGURES, 1, false, arena, &records, err));
    PTQ_TRY(ptq_output_pair_make(&view, &want, &got, arena, &pair, err));
    PTQ_TRY(ptq_output_records_add(&records, 0, &pair, arena, err));

    const ptq_output_figures found = ptq_output_figures_of(&records);
    const ptq_metrics metrics = {
        sizeof metrics, found.of[PTQ_OF_SQNR].value, found.of[PTQ_OF_COSINE].value,
        found.of[PTQ_OF_MAX_ABS_ERROR].value, found.of[PTQ_OF_AGREEMENT].value};
    return ptq_sized_write(&metrics, result, "PTQ_METRICS_INIT", err);
}

ptq_status ptq_metrics_measure(ptq_context *context, const ptq_view *want, const ptq_view *got,
                               ptq_metrics *metrics)
{
    ptq_arena arena = {0};

    PTQ_NEED(context, want && got && metrics);
    const ptq_status status = measure(want, got, &arena, metrics, &context->err);
    ptq_arena_free(&arena);
    return ptq_api_end(context, status);
}
