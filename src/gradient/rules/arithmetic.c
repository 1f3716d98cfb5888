/* The gradients of arithmetic between tensors that broadcast. */
#include "gradient/tensors.h"

static bool is_whole(const ptq_gradient_call *c, size_t slot)
{
    return ptq_shape_equal(&c->in[slot].shape, &c->result->shape);
}

/* Input `slot` gets the sums of a term for each of the result's elements. `b` may be NULL. */
static ptq_status pass_terms(const ptq_gradient_call *c, size_t slot, ptq_span_loop *loop,
                             const ptq_tensor *a, const ptq_tensor *b, ptq_error *err)
{
    const ptq_tensor to = ptq_gradient_at(c, slot);
    ptq_tensor terms = is_whole(c, slot) ? to : *c->result;

    if (!to.data)
        return PTQ_OK;
    if (!is_whole(c, slot))
        PTQ_TRY(ptq_tensor_alloc(&terms, c->scratch, err));
    ptq_map_spans(c->kernels, &terms, (const ptq_tensor *[]){c->result, a, b}, loop);
    if (!is_whole(c, slot))
        ptq_sum_onto(c->kernels, &to, &terms);
    return PTQ_OK;
}

/* The first input that is like the result takes its memory, after the others have read it. */
static ptq_status of_sum(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t count = c->node->inputs.count;
    const float factor = ptq_node_is(c->node, "Mean") ? 1 / (float)count : 1;
    const bool subtracts = ptq_node_is(c->node, "Sub");
    bool is_taken = false;

    (void)err;
    for (size_t slot = 0; slot < count; slot++) {
        const ptq_tensor to = ptq_gradient_at(c, slot);

        if (to.data && !is_taken && is_whole(c, slot) && to.layout == c->result->layout) {
            c->to[slot] = c->result->data;
            is_taken = true;
        } else if (to.data) {
            ptq_sum_onto(c->kernels, &to, c->result);
        }
    }
    for (size_t slot = 0; slot < count; slot++)
        if (c->to[slot])
            ptq_scale_floats(c->kernels, c->to[slot], c->to[slot], ptq_tensor_count(&c->in[slot]),
                             subtracts && slot ? -1 : factor);
    return PTQ_OK;
}

static ptq_status of_product(const ptq_gradient_call *c, ptq_error *err)
{
    PTQ_TRY(pass_terms(c, 0, ptq_span_product, &c->in[1], NULL, err));
    return pass_terms(c, 1, ptq_span_product, &c->in[0], NULL, err);
}

static void at_divisor(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(-g * (a / b) / b);
}

static ptq_status of_quotient(const ptq_gradient_call *c, ptq_error *err)
{
    PTQ_TRY(pass_terms(c, 0, ptq_span_quotient, &c->in[1], NULL, err));
    return pass_terms(c, 1, at_divisor, &c->in[0], &c->in[1], err);
}

static void at_squared(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(2 * g * a);
}

static void at_cubed(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(3 * g * a * a);
}

/* As for Sqrt, an infinite slope at 0 counts as none. */
static void at_base(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(a == 0 && b < 1 ? 0 : g * b * powf(a, b - 1));
}

static void at_exponent(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(a > 0 ? g * powf(a, b) * logf(a) : 0);
}

/* The exponent may be of an integer type. */
static ptq_status of_power(const ptq_gradient_call *c, ptq_error *err)
{
    ptq_tensor exponent;

    PTQ_TRY(ptq_tensor_load(&c->in[1], PTQ_F32, c->scratch, &exponent, err));

    const float power = ptq_tensor_count(&exponent) == 1 ? *(const float *)exponent.data : 0;
    PTQ_TRY(pass_terms(c, 0,
                       power == 2   ? at_squared
                       : power == 3 ? at_cubed
                                    : at_base,
                       &c->in[0], &exponent, err));
    return pass_terms(c, 1, at_exponent, &c->in[0], &exponent, err);
}

static void at_rectified(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(a > 0 ? 1 : b);
    ptq_span_product(job, out, (const void *[]){out, in[0]}, count);
}

static void at_slope(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(a < 0 ? a : 0);
    ptq_span_product(job, out, (const void *[]){out, in[0]}, count);
}

static ptq_status of_prelu(const ptq_gradient_call *c, ptq_error *err)
{
    PTQ_TRY(pass_terms(c, 0, at_rectified, &c->in[0], &c->in[1], err));
    return pass_terms(c, 1, at_slope, &c->in[0], &c->in[1], err);
}

static void where_unequal(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(a == b ? 0 : g);
}

/* Of inputs that tie, the first takes all. */
static ptq_status of_extreme(const ptq_gradient_call *c, ptq_error *err)
{
    for (size_t slot = 0; slot < c->node->inputs.count; slot++) {
        if (slot && c->to[slot])
            for (size_t before = 0; before < slot; before++)
                ptq_map_spans(c->kernels, c->result,
                              (const ptq_tensor *[]){c->result, &c->in[before], &c->out},
                              where_unequal);
        PTQ_TRY(pass_terms(c, slot, ptq_span_where_equal, &c->in[slot], &c->out, err));
    }
    return PTQ_OK;
}

#define TO_ALL .slots = PTQ_ALL_INPUTS, .overwrites = true
#define READS_ALL .reads_own = PTQ_ALL_INPUTS, .reads_others = true

const ptq_gradient_rule ptq_arithmetic_gradients[] = {
    {"Add", of_sum, TO_ALL},
    {"Sub", of_sum, TO_ALL},
    {"Sum", of_sum, TO_ALL},
    {"Mean", of_sum, TO_ALL},
    {"Mul", of_product, TO_ALL, .reads_others = true},
    {"Div", of_quotient, TO_ALL, .reads_own = PTQ_INPUT(1), .reads_others = true},
    {"Pow", of_power, TO_ALL, READS_ALL},
    {"PRelu", of_prelu, TO_ALL, READS_ALL},
    {"Max", of_extreme, TO_ALL, READS_ALL, .reads_output = true},
    {"Min", of_extreme, TO_ALL, READS_ALL, .reads_output = true},
    {0},
};
