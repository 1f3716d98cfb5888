#include "api/tensors/matrix.h"

#include <inttypes.h>
#include <math.h>

static ptq_status check_scheme(const ptq_quantized *given, ptq_error *err)
{
    if (given->bits != 4 && given->bits != 8)
        return ptq_fail(err, PTQ_ERR_USAGE, "bits is %d; choose 4 or 8", given->bits);
    if ((unsigned)given->scaling > PTQ_SCALE_PER_BLOCK)
        return ptq_fail(err, PTQ_ERR_USAGE, "unknown scaling %d; pass a ptq_scaling",
                        (int)given->scaling);
    if (given->scaling == PTQ_SCALE_PER_BLOCK && given->block_size < 1)
        return ptq_fail(err, PTQ_ERR_USAGE, "the block size is %" PRId64 "; give one above 0",
                        given->block_size);
    return PTQ_OK;
}

ptq_status ptq_coded_matrix_read(const ptq_quantized *given, ptq_coded_matrix *matrix,
                                 ptq_error *err)
{
    ptq_quantized *known = &matrix->given;
    ptq_strided codes = {.tensor = {.type = PTQ_I8}};
    ptq_shape *shape = &codes.tensor.shape;

    *known = (ptq_quantized)PTQ_QUANTIZED_INIT;
    PTQ_TRY(ptq_sized_read(given, known, "PTQ_QUANTIZED_INIT", err));
    PTQ_TRY(check_scheme(known, err));
    PTQ_TRY(ptq_shape_read(known->rank, known->shape, shape, err));
    if (!ptq_shape_count(shape))
        return ptq_fail(err, PTQ_ERR_USAGE, "a tensor of shape %s has nothing to quantize",
                        ptq_shape_print(shape).text);
    if (!shape->rank)
        *shape = (ptq_shape){1, {1}};
    PTQ_TRY(ptq_axis_read(&known->axis, shape, err));
    codes.tensor.data = known->codes;
    codes.strides = ptq_tensor_strides(&codes.tensor);

    matrix->codes = ptq_strided_moved(&codes, known->axis, 0);
    matrix->rows = (size_t)shape->dims[known->axis];
    matrix->block = matrix->columns = ptq_shape_count(shape) / matrix->rows;
    if (known->scaling == PTQ_SCALE_PER_BLOCK)
        matrix->block = PTQ_MIN(matrix->columns, (size_t)known->block_size);
    matrix->blocks = ptq_divide_up(matrix->columns, matrix->block);
    matrix->max = (1 << (known->bits - 1)) - 1;
    matrix->min = -matrix->max - 1;
    return PTQ_OK;
}

size_t ptq_coded_matrix_scale_count(const ptq_coded_matrix *matrix)
{
    return matrix->given.scaling == PTQ_SCALE_PER_TENSOR ? 1 : matrix->rows * matrix->blocks;
}

ptq_status ptq_coded_matrix_steps(const ptq_coded_matrix *matrix, ptq_arena *arena,
                                  ptq_rounded *rounded, ptq_error *err)
{
    const size_t count = ptq_coded_matrix_scale_count(matrix);
    const ptq_quantized *given = &matrix->given;

    rounded->blocks = matrix->blocks;
    PTQ_NEW(rounded->steps, arena, matrix->rows * matrix->blocks, err);
    for (size_t i = 0; i < matrix->rows * matrix->blocks; i++) {
        const ptq_grid_step step = {given->scales[i % count],
                                    given->zero_points ? given->zero_points[i % count] : 0};

        if (!isnormal(step.scale) || step.scale < 0 || step.zero < matrix->min ||
            step.zero > matrix->max)
            return ptq_fail(
                err, PTQ_ERR_DATA,
                "scale %zu is %g with the zero point %.0f; give a finite scale above 0, "
                "and a zero point from %d to %d",
                i, step.scale, step.zero, matrix->min, matrix->max);
        rounded->steps[i] = step;
    }
    return PTQ_OK;
}

ptq_status ptq_codes_check(const int8_t *codes, size_t count, int bits, ptq_error *err)
{
    for (size_t i = 0; bits == 4 && i < count; i++)
        if (codes[i] < -8 || codes[i] > 7)
            return ptq_fail(err, PTQ_ERR_DATA, "code %zu is %d, but int4 runs from -8 to 7", i,
                            codes[i]);
    return PTQ_OK;
}

ptq_status ptq_coded_matrix_load(const ptq_coded_matrix *matrix, ptq_arena *arena,
                                 ptq_rounded *rounded, ptq_error *err)
{
    ptq_tensor codes;

    PTQ_TRY(ptq_codes_check(matrix->given.codes, matrix->rows * matrix->columns, matrix->given.bits,
                            err));
    PTQ_TRY(ptq_strided_load(&matrix->codes, PTQ_I8, arena, &codes, err));
    rounded->codes = codes.data;
    return ptq_coded_matrix_steps(matrix, arena, rounded, err);
}

void ptq_coded_matrix_scatter(const ptq_coded_matrix *matrix, const void *rows, size_t size,
                              void *tensor)
{
    const ptq_strides plain = ptq_tensor_strides(&matrix->codes.tensor);

    ptq_copy_strided(tensor, &matrix->codes.strides, rows, &plain, &matrix->codes.tensor.shape,
                     size);
}
