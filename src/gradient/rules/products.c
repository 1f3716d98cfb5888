/* The gradients of MatMul and Gemm. */
#include "gradient/tensors.h"
#include "ops/basis_change.h"
#include "ops/dense/strided_product.h"
#include "ops/layer.h"

#include <string.h>

static ptq_operand flipped(ptq_operand operand)
{
    operand.transposed = !operand.transposed;
    return operand;
}

static ptq_status read_band(const ptq_layer *layer, ptq_band band, ptq_arena *arena,
                            ptq_tensor *rows, ptq_error *err)
{
    const ptq_tensor *stored = layer->weights->constant;
    ptq_tensor part = {stored->type, .shape = {2, {(int64_t)band.rows, stored->shape.dims[1]}}};

    if (layer->node->basis)
        return ptq_read_changed_rows(layer->node, stored, band, arena, rows, err);
    part.data =
        (char *)stored->data + band.first * ptq_last_size(stored) * ptq_dtype_size(stored->type);
    return ptq_tensor_load(&part, PTQ_F32, arena, rows, err);
}

/* A stored row belongs to one output, or with `layer->axis` to one input. */
static ptq_status pass_band(const ptq_gradient_call *c, const ptq_layer *layer, ptq_band band,
                            ptq_arena *arena, ptq_error *err)
{
    const size_t positions = ptq_tensor_count(c->result) / layer->rows;
    const float *gradient = c->result->data;
    ptq_tensor rows;

    PTQ_TRY(read_band(layer, band, arena, &rows, err));
    if (layer->axis)
        return ptq_multiply_strided(c->kernels,
                                    (ptq_strided_product){positions, band.rows, layer->rows,
                                                          ptq_rows_at(gradient, layer->rows),
                                                          ptq_columns_at(rows.data, layer->rows),
                                                          c->to[0] + band.first,
                                                          .out_stride = layer->columns},
                                    err);
    return ptq_multiply_strided(
        c->kernels,
        (ptq_strided_product){positions, layer->columns, band.rows,
                              ptq_rows_at(gradient + band.first, layer->rows),
                              ptq_rows_at(rows.data, layer->columns), c->to[0],
                              .accumulation = band.first ? PTQ_ADD_TO : PTQ_OVERWRITE},
        err);
}

/* A band of the weights at a time, so that they stay in their file. */
static ptq_status through_layer(const ptq_gradient_call *c, const ptq_layer *layer, ptq_error *err)
{
    enum { BAND_ROWS = 256 };
    const size_t count = (size_t)layer->weights->constant->shape.dims[0];

    for (size_t first = 0; first < count; first += BAND_ROWS) {
        const ptq_band band = {first, PTQ_MIN((size_t)BAND_ROWS, count - first)};
        ptq_arena arena = {0};
        const ptq_status status = pass_band(c, layer, band, &arena, err);

        ptq_arena_free(&arena);
        if (c->node->graph->streams_weights)
            ptq_tensor_release(layer->weights->constant);
        PTQ_TRY(status);
    }
    return PTQ_OK;
}

/* One side of the product: a stack of matrices, as they are after any transposing. */
typedef struct side {
    ptq_tensor stack;
    size_t rows, columns;
    ptq_operand first;
} side;

/* A vector is one row on the left, and one column on the right. */
static side side_of(const ptq_gradient_call *c, size_t slot)
{
    const ptq_shape *shape = &c->in[slot].shape;
    const size_t last = ptq_last_size(&c->in[slot]);
    const size_t before = shape->rank > 1 ? (size_t)shape->dims[shape->rank - 2] : 1;
    const bool transposed =
        shape->rank > 1 ? ptq_attr_int(c->node, slot ? "transB" : "transA", 0) != 0 : slot != 0;
    side s = {{.shape = *shape},
              transposed ? last : before,
              transposed ? before : last,
              {c->in[slot].data, last, transposed}};

    s.stack.shape.rank = PTQ_MAX(shape->rank - 2, 0);
    return s;
}

/* One matrix of the result, and the matrices number `at` of the two sides. */
static ptq_status pass_matrix(const ptq_gradient_call *c, const side *sides, size_t slot,
                              ptq_operand gradient, const size_t *at, ptq_error *err)
{
    const side *own = &sides[slot], *other = &sides[!slot];
    ptq_operand factor = flipped(other->first);

    factor.data += at[!slot] * other->rows * other->columns;

    ptq_strided_product p = {own->rows,
                             own->columns,
                             slot ? other->rows : other->columns,
                             slot ? factor : gradient,
                             slot ? gradient : factor,
                             c->to[slot] + at[slot] * own->rows * own->columns,
                             .accumulation = PTQ_ADD_TO};
    if (own->first.transposed)
        p = (ptq_strided_product){p.columns,
                                  p.rows,
                                  p.depth,
                                  flipped(p.right),
                                  flipped(p.left),
                                  p.out,
                                  .accumulation = PTQ_ADD_TO};
    return ptq_multiply_strided(c->kernels, p, err);
}

static ptq_status through_stack(const ptq_gradient_call *c, size_t slot, ptq_error *err)
{
    ptq_tensor stack = {0};

    PTQ_TRY(ptq_tensor_load(&c->in[!slot], PTQ_F32, c->scratch, &c->in[!slot], err));
    memset(c->to[slot], 0, ptq_tensor_count(&c->in[slot]) * sizeof(float));

    const side sides[] = {side_of(c, 0), side_of(c, 1)};
    ptq_shape_broadcast(&sides[0].stack.shape, &sides[1].stack.shape, &stack.shape);

    const ptq_strides views[] = {ptq_tensor_strides(&stack),
                                 ptq_broadcast_strides(&sides[0].stack, &stack.shape),
                                 ptq_broadcast_strides(&sides[1].stack, &stack.shape)};
    const size_t width = sides[1].columns, size = sides[0].rows * width;
    for (ptq_walk w = ptq_walk_start(&stack.shape, views, 3); !w.done; ptq_walk_next(&w))
        for (int64_t i = 0; i < w.length; i++) {
            const float *gradient =
                (const float *)c->result->data + (size_t)(w.offset[0] + i) * size;
            const size_t at[] = {(size_t)(w.offset[1] + i * w.step[1]),
                                 (size_t)(w.offset[2] + i * w.step[2])};

            PTQ_TRY(pass_matrix(c, sides, slot, ptq_rows_at(gradient, width), at, err));
        }
    return PTQ_OK;
}

static ptq_status of_product(const ptq_gradient_call *c, ptq_error *err)
{
    enum { BIAS = 2 };
    ptq_layer layer;

    for (size_t slot = 0; slot <= BIAS; slot++) {
        const ptq_tensor to = ptq_gradient_at(c, slot);

        if (!to.data)
            continue;
        if (slot == BIAS)
            ptq_sum_onto(c->kernels, &to, c->result);
        else if (ptq_layer_find(c->node, &layer) && !ptq_attr_int(c->node, "transA", 0))
            PTQ_TRY(through_layer(c, &layer, err));
        else
            PTQ_TRY(through_stack(c, slot, err));
        ptq_scale_floats(c->kernels, to.data, to.data, ptq_tensor_count(&to),
                         ptq_attr_float(c->node, slot == BIAS ? "beta" : "alpha", 1));
    }
    return PTQ_OK;
}

const ptq_gradient_rule ptq_product_gradients[] = {
    {"Gemm", of_product, .slots = PTQ_ALL_INPUTS, .reads_others = true, .overwrites = true},
    {"MatMul", of_product, .slots = PTQ_ALL_INPUTS, .reads_others = true, .overwrites = true},
    {0},
};
