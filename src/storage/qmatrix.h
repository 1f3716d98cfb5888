/* A matrix of quantized weights in any storage type, with a row for each output. */
#ifndef PTQ_STORAGE_QMATRIX_H
#define PTQ_STORAGE_QMATRIX_H

#include "base/energy.h"
#include "storage/input_rounding.h"
#include "storage/qtype.h"
#include "storage/storage.h"
#include "tensor/strided.h"

/* Where a matrix's weights lie in the float tensor that they come from. */
typedef struct ptq_weight_order {
    ptq_dtype type;
    ptq_shape shape;
    int row_axis;        /* -1 where no axis has one entry for each row */
    ptq_shape parts;     /* groups, rows in a group, kernel taps, and inputs in a group */
    ptq_strides strides; /* of those four */
} ptq_weight_order;

struct ptq_qmatrix {
    const ptq_storage *storage;
    size_t rows, columns;
    ptq_grid grid;
    ptq_tensor codes, scales, zeros; /* one that the storage type lacks has PTQ_NO_TYPE */
    double sqnr_db;                  /* against the float weights, where we rounded them */
    ptq_input_rounding input;
    bool one_scale;   /* for the whole matrix */
    size_t tile_rows; /* where neighbouring rows share their blocks' scales; otherwise 0 */

    /* The uniform family keeps the float tensor's order, and gives `codes` a quantized type. */
    ptq_weight_order order;
    ptq_qtype type;
};

/* Lays out a matrix whose storage, sizes and any order are set, and leaves its tensors without
 * data. A storage type with a fixed grid overrides `grid`, and any other gives it its codes. */
void ptq_qmatrix_lay_out(ptq_qmatrix *matrix);

/* The size of all its tensors, each aligned. With `memory`, it also points them into that. */
size_t ptq_qmatrix_place(ptq_qmatrix *matrix, const void *memory, bool mapped);

/* For a matrix from a file, with its storage, sizes, tensors and any `grid.block` set: completes
 * the grid, and refuses tensors of the wrong type or size. All that reads a matrix relies on it. */
ptq_status ptq_qmatrix_verify(ptq_qmatrix *matrix, ptq_error *err);

/* The rows in a band that shares no byte and no scale with its neighbours. */
size_t ptq_qmatrix_band_rows(const ptq_qmatrix *matrix);

/* Stores the problem's rows, from row `first` of the matrix on, and measures their error. */
ptq_status ptq_qmatrix_pack(const ptq_qmatrix *matrix, size_t first, const ptq_problem *problem,
                            const ptq_rounded *rounded, ptq_arena *scratch, ptq_energy *energy,
                            ptq_error *err);

/* Rows as real values, for a family that can unpack. */
ptq_status ptq_qmatrix_decode(const ptq_qmatrix *matrix, ptq_band band, ptq_arena *scratch,
                              float *reals, ptq_error *err);

/* For the uniform family: copies its codes, a byte each, to where those strides of `order.parts`
 * lead; and tells which of the type's scales serves a block of a row. */
ptq_status ptq_uniform_unpack(const ptq_qmatrix *matrix, ptq_strides strides, void *codes,
                              ptq_error *err);
size_t ptq_uniform_step(const ptq_qmatrix *matrix, size_t row, size_t block);

/* Lets its mapped pages leave memory. */
void ptq_qmatrix_release(const ptq_qmatrix *matrix);

/* As "Q4_0" or "int4 in blocks of 64". NULL when memory runs out. */
const char *ptq_qmatrix_summary(const ptq_qmatrix *matrix, ptq_arena *arena);

static inline bool ptq_qmatrix_is_uniform(const ptq_qmatrix *matrix)
{
    return matrix->storage->family == &ptq_uniform_family;
}

static inline size_t ptq_qmatrix_blocks(const ptq_qmatrix *matrix)
{
    return ptq_divide_up(matrix->columns, matrix->grid.block);
}

static inline ptq_tensor ptq_matrix_tensor(ptq_dtype type, size_t rows, size_t columns)
{
    return (ptq_tensor){.type = type, .shape = {2, {(int64_t)rows, (int64_t)columns}}};
}

#endif
