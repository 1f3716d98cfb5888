#include "storage/qmatrix.h"

#include "storage/qtype_text.h"

static void complete_grid(ptq_qmatrix *matrix)
{
    const ptq_grid *own = &matrix->storage->grid;
    ptq_grid *grid = &matrix->grid;
    const float matrix_scale = grid->matrix_scale;

    if (own->block)
        *grid = *own;
    grid->matrix_scale = matrix_scale;
    grid->levels = own->levels;
    grid->is_e4m3 = own->is_e4m3;
    grid->min = grid->min ? grid->min : own->min;
    grid->max = grid->max ? grid->max : own->max;
    grid->signed_scales = own->signed_scales && !grid->asymmetric;
}

void ptq_qmatrix_lay_out(ptq_qmatrix *matrix)
{
    complete_grid(matrix);
    matrix->storage->family->lay_out(matrix);
}

size_t ptq_qmatrix_place(ptq_qmatrix *matrix, const void *memory, bool mapped)
{
    ptq_tensor *const parts[] = {&matrix->codes, &matrix->scales, &matrix->zeros};
    size_t size = 0;

    for (size_t i = 0; i < PTQ_COUNT(parts) && parts[i]->type; i++) {
        parts[i]->data = memory ? (char *)memory + size : NULL;
        parts[i]->mapped = mapped;
        size += ptq_round_up(ptq_tensor_bytes(parts[i]), PTQ_ALIGNMENT);
    }
    if (ptq_qmatrix_is_uniform(matrix)) {
        matrix->type.scales = matrix->scales.data;
        matrix->type.zeros = matrix->zeros.data;
    }
    return size;
}

static ptq_status expect_like(const char *what, const ptq_tensor *given, const ptq_tensor *wanted,
                              ptq_error *err)
{
    if (given->type == wanted->type &&
        (!wanted->type || ptq_shape_equal(&given->shape, &wanted->shape)))
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL, "its %s are %s %s, and should be %s %s", what,
                    ptq_dtypes[given->type].name, ptq_shape_print(&given->shape).text,
                    ptq_dtypes[wanted->type].name, ptq_shape_print(&wanted->shape).text);
}

ptq_status ptq_qmatrix_verify(ptq_qmatrix *matrix, ptq_error *err)
{
    const ptq_tensor whole = ptq_matrix_tensor(PTQ_I8, matrix->rows, matrix->columns);

    if (!ptq_shape_valid(&whole.shape) || !ptq_tensor_count(&whole))
        return ptq_fail(err, PTQ_ERR_MODEL, "%s is no possible size",
                        ptq_shape_print(&whole.shape).text);
    if (!matrix->storage || !matrix->storage->family->accepts)
        return ptq_fail(err, PTQ_ERR_MODEL, "its storage type is not supported");
    matrix->grid.asymmetric = matrix->zeros.type;
    matrix->grid.scale_type = matrix->scales.type;
    complete_grid(matrix);
    matrix->one_scale = !matrix->tile_rows && matrix->scales.type &&
                        ptq_tensor_count(&matrix->scales) == 1 &&
                        matrix->grid.block == matrix->columns;
    PTQ_TRY(matrix->storage->family->accepts(matrix, err));

    ptq_qmatrix wanted = *matrix;
    matrix->storage->family->lay_out(&wanted);
    PTQ_TRY(expect_like("codes", &matrix->codes, &wanted.codes, err));
    PTQ_TRY(expect_like("scales", &matrix->scales, &wanted.scales, err));
    return expect_like("zero points", &matrix->zeros, &wanted.zeros, err);
}

size_t ptq_qmatrix_band_rows(const ptq_qmatrix *matrix)
{
    enum { BAND_ROWS = 128 }; /* a multiple of the rows whose zero points share a word */
    const bool odd_lines =
        matrix->codes.type == PTQ_I4 && matrix->order.row_axis == 1 && matrix->rows % 2;

    return matrix->one_scale || matrix->order.shape.rank > 2 || odd_lines ? matrix->rows
                                                                          : BAND_ROWS;
}

ptq_status ptq_qmatrix_pack(const ptq_qmatrix *matrix, size_t first, const ptq_problem *problem,
                            const ptq_rounded *rounded, ptq_arena *scratch, ptq_energy *energy,
                            ptq_error *err)
{
    const size_t columns = problem->columns;
    float *errors;

    PTQ_NEW(errors, scratch, columns, err);
    *energy = (ptq_energy){0};
    for (size_t row = 0; row < problem->rows; row++) {
        const float *weights = problem->weights + row * columns;

        ptq_rounding_errors(problem, rounded, row, errors);
        ptq_energy_add(energy, (ptq_energy){ptq_row_dot(weights, weights, columns),
                                            ptq_row_dot(errors, errors, columns)});
    }
    return matrix->storage->family->pack(matrix, (ptq_band){first, problem->rows}, rounded, scratch,
                                         err);
}

ptq_status ptq_qmatrix_decode(const ptq_qmatrix *matrix, ptq_band band, ptq_arena *scratch,
                              float *reals, ptq_error *err)
{
    const ptq_grid grid = matrix->grid;
    ptq_affine *steps;
    int8_t *codes;

    PTQ_NEW(codes, scratch, matrix->columns, err);
    PTQ_NEW(steps, scratch, ptq_qmatrix_blocks(matrix), err);
    for (size_t row = band.first; row < band.first + band.rows; row++) {
        matrix->storage->family->unpack_row(matrix, row, codes, steps);
        for (size_t first = 0; first < matrix->columns; first += grid.block) {
            const ptq_affine step = steps[first / grid.block];

            for (size_t i = first; i < PTQ_MIN(first + grid.block, matrix->columns); i++)
                *reals++ = ptq_grid_level(&grid, codes[i]) * step.scale + step.offset;
        }
    }
    return PTQ_OK;
}

void ptq_qmatrix_release(const ptq_qmatrix *matrix)
{
    ptq_tensor_release(&matrix->codes);
    ptq_tensor_release(&matrix->scales);
    ptq_tensor_release(&matrix->zeros);
}

const char *ptq_qmatrix_summary(const ptq_qmatrix *matrix, ptq_arena *arena)
{
    const ptq_storage *storage = matrix->storage;

    if (ptq_qmatrix_is_uniform(matrix))
        return ptq_qtype_summary(&matrix->type, arena);
    if (storage->grid.block)
        return storage->name;

    const char *kind = matrix->grid.is_e4m3 ? "fp" : "int";
    if (matrix->tile_rows)
        return ptq_arena_printf(arena, "%s%u in blocks of %zu by %zu", kind, storage->bits,
                                matrix->tile_rows, matrix->grid.block);
    if (matrix->grid.block < matrix->columns)
        return ptq_arena_printf(arena, "%s%u in blocks of %zu", kind, storage->bits,
                                matrix->grid.block);
    return ptq_arena_printf(arena, "%s%u%s", kind, storage->bits,
                            matrix->one_scale ? "" : " per channel");
}
