/* The float weights of compressed-tensors. A code is a float's magnitude bits, with its sign.
 *
 * FP8 has an E4M3 for each weight, and a float scale for each row, for each tile or for all. NVFP4
 * and MXFP4 have two E2M1 in each byte, the even column in its low half. NVFP4's scales are E4M3,
 * times one for the matrix. MXFP4's are exponents of two. */
#include "storage/types/compressed_floats.h"

#include "storage/packing.h"
#include "tensor/convert.h"
#include "tensor/minifloat.h"

enum { E4M3_CODES = 126, E2M1_CODES = 7, EXPONENT_BIAS = 127 };

const float ptq_e2m1_levels[] = {-12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12};

bool ptq_storage_is_fp4(const ptq_storage *storage)
{
    return storage->grid.levels == ptq_e2m1_levels;
}

/* clang-format off */
#define RISING(s) 8 * (s), 9 * (s), 10 * (s), 11 * (s), 12 * (s), 13 * (s), 14 * (s), 15 * (s)
#define FALLING(s) 15 * (s), 14 * (s), 13 * (s), 12 * (s), 11 * (s), 10 * (s), 9 * (s), 8 * (s)
static const float e4m3_levels[2 * E4M3_CODES + 1] = {
    -448, -416, -384, -352, -320, -288, -256, FALLING(-16), FALLING(-8), FALLING(-4), FALLING(-2),
    FALLING(-1), FALLING(-0x1p-1F), FALLING(-0x1p-2F), FALLING(-0x1p-3F), FALLING(-0x1p-4F),
    FALLING(-0x1p-5F), FALLING(-0x1p-6F), FALLING(-0x1p-7F), FALLING(-0x1p-8F), FALLING(-0x1p-9F),
    -0x7p-9F, -0x6p-9F, -0x5p-9F, -0x4p-9F, -0x3p-9F, -0x2p-9F, -0x1p-9F, 0,
    0x1p-9F, 0x2p-9F, 0x3p-9F, 0x4p-9F, 0x5p-9F, 0x6p-9F, 0x7p-9F,
    RISING(0x1p-9F), RISING(0x1p-8F), RISING(0x1p-7F), RISING(0x1p-6F), RISING(0x1p-5F),
    RISING(0x1p-4F), RISING(0x1p-3F), RISING(0x1p-2F), RISING(0x1p-1F), RISING(1), RISING(2),
    RISING(4), RISING(8), RISING(16), 256, 288, 320, 352, 384, 416, 448,
};
/* clang-format on */

static size_t row_bytes(const ptq_qmatrix *matrix)
{
    return matrix->columns * matrix->storage->bits / 8;
}

/* Another tool's one scale may have any shape. */
static void lay_out(ptq_qmatrix *matrix)
{
    const ptq_dtype type = matrix->grid.scale_type;

    matrix->codes = ptq_matrix_tensor(matrix->storage->code_type, matrix->rows, row_bytes(matrix));
    matrix->zeros = (ptq_tensor){0};
    if (!matrix->one_scale || matrix->storage->grid.block)
        matrix->scales =
            ptq_matrix_tensor(type, ptq_divide_up(matrix->rows, PTQ_MAX(matrix->tile_rows, 1)),
                              ptq_qmatrix_blocks(matrix));
    else if (!matrix->scales.type)
        matrix->scales = (ptq_tensor){.type = type, .shape = {1, {1}}};
}

static ptq_status accepts(const ptq_qmatrix *matrix, ptq_error *err)
{
    const size_t block = matrix->grid.block;

    if (!block || (matrix->columns % block && !(matrix->tile_rows && matrix->grid.is_e4m3)))
        return ptq_fail(err, PTQ_ERR_MODEL, "its %zu inputs do not fill blocks of %zu",
                        matrix->columns, block);
    if (matrix->grid.scale_type != PTQ_U8 && !ptq_dtypes[matrix->grid.scale_type].is_float)
        return ptq_fail(err, PTQ_ERR_MODEL, "its scales are missing, or are not floats");
    if (matrix->storage->grid.scale_type == PTQ_F8E4M3 && !(matrix->grid.matrix_scale > 0))
        return ptq_fail(err, PTQ_ERR_MODEL, "it needs one positive weight_global_scale");
    return PTQ_OK;
}

static size_t scale_index(const ptq_qmatrix *matrix, size_t row, size_t block)
{
    return matrix->one_scale
               ? 0
               : row / PTQ_MAX(matrix->tile_rows, 1) * ptq_qmatrix_blocks(matrix) + block;
}

/* What a stored scale is multiplied by to give the grid's. */
static float scale_factor(const ptq_qmatrix *matrix)
{
    if (matrix->storage->bits == 8)
        return 1;
    return matrix->grid.power_scales ? 0.5F : matrix->grid.matrix_scale;
}

static float scale_at(const ptq_qmatrix *matrix, size_t row, size_t block)
{
    const double stored = ptq_tensor_real(&matrix->scales, scale_index(matrix, row, block));

    return scale_factor(matrix) *
           (matrix->scales.type == PTQ_U8 ? ldexpf(1, (int)stored - EXPONENT_BIAS) : (float)stored);
}

/* E4M3's NaN counts as its largest value. */
static void load_codes(const ptq_qmatrix *matrix, size_t row, size_t first, size_t count,
                       int8_t *codes)
{
    const unsigned bits = matrix->storage->bits, sign = 1U << (bits - 1);
    const uint8_t *stored = (const uint8_t *)matrix->codes.data + row * row_bytes(matrix);
    const int most = matrix->grid.max;

    if (bits == 4)
        ptq_unpack_neighbours(codes, stored + first / 2, count, false);
    else
        memcpy(codes, stored + first, count);
    for (size_t i = 0; i < count; i++) {
        const int magnitude = PTQ_MIN((int)((uint8_t)codes[i] & (sign - 1)), most);

        codes[i] = (int8_t)((uint8_t)codes[i] & sign ? -magnitude : magnitude);
    }
}

static void unpack_row(const ptq_qmatrix *matrix, size_t row, int8_t *codes, ptq_affine *steps)
{
    load_codes(matrix, row, 0, matrix->columns, codes);
    for (size_t block = 0; block < ptq_qmatrix_blocks(matrix); block++)
        steps[block] = (ptq_affine){scale_at(matrix, row, block), 0};
}

void ptq_float_row_decode(const ptq_qmatrix *matrix, size_t row, ptq_dtype type, void *values)
{
    enum { PART = 256 };
    const float *levels = matrix->grid.levels - matrix->grid.min;
    const size_t block = matrix->grid.block;
    int8_t codes[PART] = {0};
    float reals[PART];

    for (size_t first = 0, count; first < matrix->columns; first += count) {
        const float scale = scale_at(matrix, row, first / block);

        count = PTQ_MIN(PTQ_MIN((size_t)PART, block - first % block), matrix->columns - first);
        load_codes(matrix, row, first, count, codes);
        for (size_t i = 0; i < count; i++)
            reals[i] = levels[codes[i]] * scale;
        ptq_convert((char *)values + first * ptq_dtype_size(type), type, reals, PTQ_F32, count);
    }
}

static ptq_status pack(const ptq_qmatrix *matrix, ptq_band band, const ptq_rounded *rounded,
                       ptq_arena *scratch, ptq_error *err)
{
    const size_t columns = matrix->columns;
    const int sign = 1 << (matrix->storage->bits - 1);
    int8_t *floats;

    PTQ_NEW(floats, scratch, columns, err);
    for (size_t i = 0, row = band.first; i < band.rows; i++, row++) {
        const int8_t *codes = rounded->codes + i * columns;

        for (size_t column = 0; column < columns; column++)
            floats[column] = (int8_t)(codes[column] < 0 ? sign - codes[column] : codes[column]);
        ptq_pack_unsigned((uint8_t *)matrix->codes.data + row * row_bytes(matrix), floats, columns,
                          matrix->storage->bits, 0);
        for (size_t block = 0; block < rounded->blocks; block++) {
            const float scale =
                rounded->steps[i * rounded->blocks + block].scale / scale_factor(matrix);

            ptq_element_set_real(
                matrix->scales.data, matrix->scales.type, scale_index(matrix, row, block),
                matrix->grid.power_scales ? (float)(ilogbf(scale) + EXPONENT_BIAS) : scale);
        }
    }
    return PTQ_OK;
}

const ptq_storage_family ptq_float_family = {lay_out, pack, accepts, unpack_row};

const ptq_storage ptq_float_types[] = {
    {"fp8", &ptq_float_family, 8, PTQ_F8E4M3,
     .grid = {-E4M3_CODES, E4M3_CODES, e4m3_levels, .is_e4m3 = true}},
    {"nvfp4", &ptq_float_family, 4, PTQ_U8,
     .grid = {-E2M1_CODES, E2M1_CODES, ptq_e2m1_levels, .block = PTQ_NVFP4_BLOCK,
              .scale_type = PTQ_F8E4M3}},
    {"mxfp4", &ptq_float_family, 4, PTQ_U8,
     .grid = {-E2M1_CODES, E2M1_CODES, ptq_e2m1_levels, .block = PTQ_MXFP4_BLOCK,
              .power_scales = true, .scale_type = PTQ_U8}},
    {0},
};
