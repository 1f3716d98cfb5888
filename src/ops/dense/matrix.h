/* Weights packed for the product kernels, and the one driver that multiplies by them. */
#ifndef PTQ_OPS_DENSE_MATRIX_H
#define PTQ_OPS_DENSE_MATRIX_H

#include "ops/dense/finish.h"
#include "ops/dense/product.h"

/* The depth of a product: `runs` stretches of `length` elements, each contiguous in the input.
 *
 * A run of codes is filled out to whole steps with zero weights, so the kernels read up to
 * PTQ_STEP_BYTES - 1 bytes past it. A run that starts at an odd depth also reads one byte early,
 * which keeps together the pairs that a quantizer has held under PTQ_PAIR_LIMIT. */
typedef struct ptq_depth {
    size_t runs, length;
    size_t element_size;
} ptq_depth;

static inline size_t ptq_run_steps(const ptq_depth *depth)
{
    return ptq_divide_up(depth->length * depth->element_size, PTQ_STEP_BYTES);
}

static inline size_t ptq_run_lead(const ptq_depth *depth, size_t run)
{
    return run * depth->length * depth->element_size % 2;
}

static inline bool ptq_depth_overreads(const ptq_depth *depth)
{
    return depth->length * depth->element_size % PTQ_STEP_BYTES;
}

/* Fills in the offsets of one run's steps, given the byte at which it starts. */
void ptq_depth_place_run(const ptq_depth *depth, size_t run, size_t start, ptrdiff_t *steps);

/* Where a layer keeps the weight of each group, column, tap and input channel. The depth goes by
 * tap, then by channel. */
typedef struct ptq_matrix_source {
    const ptq_product *layer;
    ptq_depth depth;
    size_t groups, columns, channels; /* the last two in each group */
    size_t first, group_stride, column_stride, tap_stride, channel_stride;
} ptq_matrix_source;

/* Weights that are one matrix of [depth][columns]. */
static inline ptq_matrix_source ptq_matrix_source_plain(const ptq_product *layer, size_t depth,
                                                        size_t columns)
{
    return (ptq_matrix_source){
        .layer = layer,
        .depth = {1, depth, layer->integer ? sizeof(uint8_t) : sizeof(float)},
        .groups = 1,
        .columns = columns,
        .channels = depth,
        .column_stride = 1,
        .channel_stride = columns,
    };
}

/* As many columns as a kernel takes at once. */
typedef struct ptq_panel {
    size_t first_column, columns;
    size_t input_offset; /* of its group's channels, in bytes */
    const uint8_t *weights;
    /* As in ptq_code_block. Codes too large for one step, alone or as a pair, are shared with
     * repeats of that step, which are listed. A panel with couples lists all its steps. */
    const uint32_t *listed;
    size_t listed_count, couple_count;
} ptq_panel;

typedef struct ptq_code_matrix ptq_code_matrix;

typedef struct ptq_matrix {
    const ptq_code_matrix *codes; /* where set, the rest is not */
    const ptq_gemm_kernel *kernel;
    const ptq_panel *panels;
    size_t panel_count, step_count, columns;
    const float *bias;
} ptq_matrix;

/* The columns of the first of `count` panels. They are of even width, because a narrow last one
 * would run poorly. */
static inline size_t ptq_even_panel(size_t columns, size_t count, size_t lanes)
{
    return PTQ_MIN(ptq_round_up(ptq_divide_up(columns, count), lanes), columns);
}

ptq_status ptq_matrix_pack(const ptq_matrix_source *source, const ptq_kernels *kernels,
                           ptq_arena *arena, ptq_matrix *matrix, ptq_error *err);

enum { PTQ_ROW_AXES = 4 };

/* The left side of a product. Its rows start on a grid, such as a convolution's output pixels. */
typedef struct ptq_rows {
    size_t counts[PTQ_ROW_AXES], strides[PTQ_ROW_AXES]; /* in bytes; the last varies fastest */
    const ptrdiff_t *steps;
    bool in_fours;                /* as in ptq_gemm_block */
    const ptq_follower *follower; /* where the product is all of its call's output */
} ptq_rows;

/* Counts through the rows without dividing, which a small layer would feel. Zeroed, it is at the
 * first. */
typedef struct ptq_row_cursor {
    size_t index[PTQ_ROW_AXES], offset, placed;
} ptq_row_cursor;

/* Lists the offsets of the next rows, which are no more than the last time, and gives what to add
 * to them all. Evenly spaced rows keep their first list. */
size_t ptq_rows_place_next(const ptq_rows *rows, ptq_row_cursor *at, size_t count,
                           ptrdiff_t *offsets);

/* The rows of a matrix whose depth is one run, `stride` bytes apart. */
ptq_status ptq_rows_plain(const ptq_depth *depth, size_t count, size_t stride, ptq_arena *arena,
                          ptq_rows *rows, ptq_error *err);

/* The size of the fewest equal parts of at most `most`, which is a multiple of `unit`. */
static inline size_t ptq_even_part(size_t total, size_t most, size_t unit)
{
    return total ? ptq_round_up(ptq_divide_up(total, ptq_divide_up(total, most)), unit) : 0;
}

/* Keeps the start of the call's scratch for ptq_multiply. */
void ptq_multiply_reserve(ptq_call *call);

/* Writes [rows][columns]. Without a `finish` these are the sums themselves. */
void ptq_multiply(const ptq_matrix *matrix, const ptq_finish *finish, const ptq_rows *rows,
                  const void *input, void *out, void *scratch);

#endif
