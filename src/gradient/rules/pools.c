/* The gradients of pools over a sliding window, channels-last. */
#include "gradient/rule.h"
#include "gradient/taps.h"

/* The first tap with the maximum takes all, and leaves 0 for the later ones. */
static void pass_to_maximum(float *restrict to, float *restrict gradient, const float *x,
                            const float *y, size_t channels)
{
    for (size_t i = 0; i < channels; i++) {
        union {
            float real;
            uint32_t bits;
        } taken = {gradient[i]};

        taken.bits &= -(uint32_t)(x[i] == y[i]); /* GCC does not vectorize a choice here */
        to[i] += taken.real;
        gradient[i] -= taken.real;
    }
}

static void pass_share(float *restrict to, const float *gradient, float share, size_t channels)
{
    for (size_t i = 0; i < channels; i++)
        to[i] += gradient[i] * share;
}

static ptq_status of_pool(const ptq_gradient_call *c, ptq_error *err)
{
    const size_t channels = (size_t)c->in[0].shape.dims[1], count = ptq_tensor_count(c->result);
    const bool averages = ptq_node_has(c->node, PTQ_OP_AVERAGES);
    const bool counts_pads = ptq_attr_int(c->node, "count_include_pad", 0);
    ptq_window_taps under;
    ptq_window window;

    PTQ_TRY(ptq_window_read(c->node, &c->in[0].shape, ptq_attr_ints(c->node, "kernel_shape"),
                            &window, err));
    PTQ_TRY(ptq_window_taps_start(&window, c->scratch, &under, err));
    for (size_t at = 0; at < count; at += channels) {
        float *gradient = (float *)c->result->data + at;

        ptq_window_taps_next(&under);
        for (size_t tap = 0; tap < under.count; tap++) {
            const size_t from = under.items[tap].pixel * channels;

            if (averages)
                pass_share(c->to[0] + from, gradient,
                           1 / (float)(counts_pads ? under.padded : under.count), channels);
            else
                pass_to_maximum(c->to[0] + from, gradient, (const float *)c->in[0].data + from,
                                (const float *)c->out.data + at, channels);
        }
    }
    return PTQ_OK;
}

const ptq_gradient_rule ptq_pool_gradients[] = {
    {"MaxPool", of_pool, .reads_own = PTQ_INPUT(0), .reads_output = true},
    {"AveragePool", .run = of_pool},
    {0},
};
