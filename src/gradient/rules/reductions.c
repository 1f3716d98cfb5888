/* The gradients of reductions, and of the global pools. */
#include "gradient/tensors.h"

/* A tensor of the result's shape, with an axis of 1 for each that the node has dropped. */
static ptq_tensor with_all_axes(const ptq_gradient_call *c, const ptq_tensor *reduced)
{
    const ptq_ints listed = ptq_attr_ints(c->node, "axes");
    const size_t count = c->in[1].type ? ptq_tensor_count(&c->in[1]) : listed.count;
    const int rank = c->in[0].shape.rank;
    ptq_tensor kept = *reduced;

    if (c->result->shape.rank == rank)
        return kept;
    kept.shape = c->in[0].shape;
    for (size_t i = 0; i < (count ? count : (size_t)rank); i++) {
        const int64_t axis = !count          ? (int64_t)i
                             : c->in[1].type ? ptq_tensor_int(&c->in[1], i)
                                             : listed.items[i];

        kept.shape.dims[axis < 0 ? axis + rank : axis] = 1;
    }
    return kept;
}

static ptq_status of_sum(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_tensor gradient = with_all_axes(c, c->result), to = ptq_gradient_at(c, 0);
    const ptq_strides views[] = {ptq_tensor_strides(&to),
                                 ptq_broadcast_strides(&gradient, &to.shape)};
    const size_t count = ptq_tensor_count(&gradient);

    (void)err;
    if (ptq_node_has(c->node, PTQ_OP_AVERAGES))
        ptq_scale_floats(c->kernels, gradient.data, gradient.data, count,
                         (float)((double)count / (double)ptq_tensor_count(&to)));
    ptq_copy_strided(to.data, &views[0], gradient.data, &views[1], &to.shape, sizeof(float));
    return PTQ_OK;
}

/* Elements that tie share the gradient evenly. */
static ptq_status of_extreme(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_tensor gradient = with_all_axes(c, c->result), y = with_all_axes(c, &c->out);
    const ptq_tensor one = {PTQ_F32, .data = &(float){1}}, to = ptq_gradient_at(c, 0);
    ptq_tensor ties = gradient;

    PTQ_TRY(ptq_tensor_alloc(&ties, c->scratch, err));
    ptq_map_spans(c->kernels, &to, (const ptq_tensor *[]){&one, c->in, &y}, ptq_span_where_equal);
    ptq_sum_onto(c->kernels, &ties, &to);
    ptq_map_spans(c->kernels, &gradient, (const ptq_tensor *[]){&gradient, &ties, NULL},
                  ptq_span_quotient);
    ptq_map_spans(c->kernels, &to, (const ptq_tensor *[]){&gradient, c->in, &y},
                  ptq_span_where_equal);
    return PTQ_OK;
}

/* In each loop, `a` is the input and `b` the output. */
typedef struct slope {
    ptq_span_loop *loop;
} slope;

static void at_magnitudes(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(g * (float)((a > 0) - (a < 0)));
}

static void at_squares(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(2 * g * a);
}

static void at_length(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(g * a / (b + (float)(b == 0)));
}

static void at_exponentials(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(a - b);
    ((const ptq_vector_kernels *)job)
        ->unary(out, out, count, (ptq_function){.kind = PTQ_UNARY_EXP});
    ptq_span_product(job, out, (const void *[]){out, in[0]}, count);
}

static ptq_status of_slope(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_tensor gradient = with_all_axes(c, c->result), y = with_all_axes(c, &c->out);
    const ptq_tensor to = ptq_gradient_at(c, 0);

    (void)err;
    ptq_map_spans(c->kernels, &to, (const ptq_tensor *[]){&gradient, c->in, &y},
                  ((const slope *)c->variant)->loop);
    return PTQ_OK;
}

#define READS_AXES .reads_others = true, .overwrites = true
#define READS_ALL READS_AXES, .reads_own = PTQ_INPUT(0), .reads_output = true

const ptq_gradient_rule ptq_reduction_gradients[] = {
    {"ReduceSum", of_sum, READS_AXES},
    {"ReduceMean", of_sum, READS_AXES},
    {"GlobalAveragePool", of_sum, READS_AXES},
    {"ReduceMax", of_extreme, READS_ALL},
    {"ReduceMin", of_extreme, READS_ALL},
    {"GlobalMaxPool", of_extreme, READS_ALL},
    {"ReduceL1", of_slope, READS_ALL, .variant = &(const slope){at_magnitudes}},
    {"ReduceL2", of_slope, READS_ALL, .variant = &(const slope){at_length}},
    {"ReduceSumSquare", of_slope, READS_ALL, .variant = &(const slope){at_squares}},
    {"ReduceLogSumExp", of_slope, READS_ALL, .variant = &(const slope){at_exponentials}},
    {0},
};
