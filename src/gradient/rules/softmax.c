/* The gradients of softmax and of its logarithm, from their outputs. */
#include "gradient/tensors.h"

/* The sums of `terms` along the node's axis. */
static ptq_status sum_lines(const ptq_gradient_call *c, const ptq_tensor *terms, ptq_tensor *sums,
                            ptq_error *err)
{
    int axis;

    PTQ_TRY(ptq_resolve_axis(ptq_attr_int(c->node, "axis", -1), terms->shape.rank, &axis, err));
    *sums = *terms;
    sums->shape.dims[axis] = 1;
    PTQ_TRY(ptq_tensor_alloc(sums, c->scratch, err));
    ptq_sum_onto(c->kernels, sums, terms);
    return PTQ_OK;
}

static void at_scores(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(a * (g - b));
}

static ptq_status of_softmax(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_tensor to = ptq_gradient_at(c, 0);
    ptq_tensor means;

    ptq_map_spans(c->kernels, &to, (const ptq_tensor *[]){c->result, &c->out, NULL},
                  ptq_span_product);
    PTQ_TRY(sum_lines(c, &to, &means, err));
    ptq_map_spans(c->kernels, &to, (const ptq_tensor *[]){c->result, &c->out, &means}, at_scores);
    return PTQ_OK;
}

static void at_logged_scores(const void *job, void *out, const void *const *in, size_t count)
{
    const float *gradient = in[0], *sums = in[2];
    float *to = out;

    ((const ptq_vector_kernels *)job)
        ->unary(to, in[1], count, (ptq_function){.kind = PTQ_UNARY_EXP});
    for (size_t i = 0; i < count; i++)
        to[i] = gradient[i] - to[i] * sums[i];
}

static ptq_status of_log_softmax(const ptq_gradient_call *c, ptq_error *err)
{
    const ptq_tensor to = ptq_gradient_at(c, 0);
    ptq_tensor sums;

    PTQ_TRY(sum_lines(c, c->result, &sums, err));
    ptq_map_spans(c->kernels, &to, (const ptq_tensor *[]){c->result, &c->out, &sums},
                  at_logged_scores);
    return PTQ_OK;
}

const ptq_gradient_rule ptq_softmax_gradients[] = {
    {"Softmax", of_softmax, .reads_output = true, .overwrites = true},
    {"LogSoftmax", of_log_softmax, .reads_output = true, .overwrites = true},
    {0},
};
