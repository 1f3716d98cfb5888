/* The weights of GGUF: one tensor of bytes, in which each row is a series of blocks. */
#include "storage/types/gguf.h"

#include "storage/qmatrix.h"

/* Stores the factor that gives the largest value that multiple, and tells whether all the values
 * are then multiples. */
static bool take_factor(uint8_t *factor_at, const float *values, size_t count, size_t largest,
                        int multiple)
{
    const float factor = ptq_store_scale(factor_at, values[largest] / (float)multiple);

    for (size_t i = 0; i < count; i++)
        if (!(fabsf(values[i] / factor - ptq_round_small(values[i] / factor)) < 1e-4F))
            return false;
    return true;
}

static void factor_out(uint8_t *factor_at, const float *values, size_t count, int least, int most,
                       int8_t *multiples)
{
    const int extreme = -least > most ? least : most, inwards = extreme < 0 ? 1 : -1;
    size_t largest = 0;
    int multiple = extreme;

    for (size_t i = 1; i < count; i++)
        largest = fabsf(values[i]) > fabsf(values[largest]) ? i : largest;
    while (multiple && !take_factor(factor_at, values, count, largest, multiple))
        multiple += inwards;
    if (!multiple)
        take_factor(factor_at, values, count, largest, extreme);

    const float factor = ptq_load_half(factor_at);
    for (size_t i = 0; i < count; i++)
        multiples[i] = (int8_t)rintf(fminf(fmaxf(values[i] / factor, (float)least), (float)most));
}

void ptq_factor_scales(uint8_t *factor_at, const ptq_affine *steps, size_t count, int least,
                       int most, int8_t *multiples)
{
    float scales[PTQ_MOST_BLOCK_STEPS] = {0};

    for (size_t i = 0; i < count; i++)
        scales[i] =
            least < 0 && steps[i].scale < 0 ? steps[i].scale : fmaxf(steps[i].scale, 0x1p-24F);
    factor_out(factor_at, scales, count, least, most, multiples);
    for (size_t i = 0; i < count; i++)
        multiples[i] = (int8_t)(multiples[i] ? multiples[i] : 1);
}

void ptq_factor_offsets(uint8_t *factor_at, const ptq_affine *steps, size_t count, int most,
                        int8_t *multiples)
{
    float depths[PTQ_MOST_BLOCK_STEPS] = {0};

    for (size_t i = 0; i < count; i++)
        depths[i] = steps[i].offset < 0 ? -steps[i].offset : 0;
    factor_out(factor_at, depths, count, 0, most, multiples);
}

static void lay_out(ptq_qmatrix *matrix)
{
    const ptq_gguf_block *block = &matrix->storage->gguf;

    matrix->codes =
        ptq_matrix_tensor(PTQ_U8, matrix->rows, matrix->columns / block->length * block->bytes);
    matrix->scales = matrix->zeros = (ptq_tensor){0};
    if (matrix->grid.asymmetric || matrix->grid.block < block->length)
        matrix->grid.joint = block;
}

static ptq_status accepts(const ptq_qmatrix *matrix, ptq_error *err)
{
    if (matrix->columns % matrix->storage->gguf.length)
        return ptq_fail(err, PTQ_ERR_MODEL, "rows of %zu do not fill blocks of %s", matrix->columns,
                        matrix->storage->name);
    return PTQ_OK;
}

static uint8_t *blocks_of_row(const ptq_qmatrix *matrix, size_t row)
{
    return (uint8_t *)matrix->codes.data + row * (size_t)matrix->codes.shape.dims[1];
}

static void unpack_row(const ptq_qmatrix *matrix, size_t row, int8_t *codes, ptq_affine *steps)
{
    const ptq_gguf_block *block = &matrix->storage->gguf;
    const size_t step_count = block->length / matrix->grid.block;
    const uint8_t *stored = blocks_of_row(matrix, row);

    for (size_t first = 0; first < matrix->columns; first += block->length) {
        block->unpack(stored, codes + first, steps);
        stored += block->bytes;
        steps += step_count;
    }
}

static ptq_status pack(const ptq_qmatrix *matrix, ptq_band band, const ptq_rounded *rounded,
                       ptq_arena *scratch, ptq_error *err)
{
    const ptq_gguf_block *block = &matrix->storage->gguf;
    const size_t step_count = block->length / matrix->grid.block;
    uint8_t *stored = blocks_of_row(matrix, band.first);
    ptq_affine steps[PTQ_MOST_BLOCK_STEPS];

    (void)scratch, (void)err;
    for (size_t i = 0; i < band.rows * matrix->columns / block->length; i++) {
        for (size_t j = 0; j < step_count; j++)
            steps[j] = ptq_step_affine(rounded->steps[i * step_count + j]);
        block->pack(stored + i * block->bytes, rounded->codes + i * block->length, steps);
    }
    return PTQ_OK;
}

const ptq_storage_family ptq_gguf_family = {lay_out, pack, accepts, unpack_row};
