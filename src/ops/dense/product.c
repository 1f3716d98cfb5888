#include "ops/dense/product.h"

#include "base/blas.h"
#include "ops/arguments.h"

#include <math.h>

static const ptq_qtype *bias_type(const ptq_node *node)
{
    return ptq_node_input(node, PTQ_LAYER_BIAS) ? node->fusion.inputs[PTQ_LAYER_BIAS] : NULL;
}

static ptq_status accept_weights(const ptq_node *node, int channel_axis, ptq_error *err)
{
    const ptq_qtype *type = node->fusion.inputs[PTQ_LAYER_WEIGHTS];
    const ptq_tensor *weights = ptq_node_constant(node, PTQ_LAYER_WEIGHTS);

    if (!type || ptq_dtypes[type->storage].bits > 8)
        return ptq_fail(err, PTQ_ERR_MODEL, "its weights are not codes of 8 bits or fewer");
    if (type->count == 1)
        return PTQ_OK;
    if (type->kind != PTQ_PER_AXIS || type->axis != channel_axis || !weights ||
        channel_axis >= weights->shape.rank ||
        (size_t)weights->shape.dims[channel_axis] != type->count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its weights have neither one scale nor one for each output channel");
    return PTQ_OK;
}

static ptq_status accept_bias(const ptq_node *node, ptq_error *err)
{
    const ptq_qtype *type = bias_type(node);

    if (!ptq_node_input(node, PTQ_LAYER_BIAS))
        return PTQ_OK;
    if (!type && !ptq_node_constant(node, PTQ_LAYER_BIAS))
        return ptq_fail(err, PTQ_ERR_MODEL, "a float bias needs to be constant");
    if (type && type->storage != PTQ_I32)
        return ptq_fail(err, PTQ_ERR_MODEL, "its bias is not int32");
    return PTQ_OK;
}

ptq_status ptq_product_accepts_codes(const ptq_node *node, int channel_axis, ptq_error *err)
{
    const ptq_qtype *input = node->fusion.inputs[PTQ_LAYER_INPUT], *output = node->fusion.output;
    const ptq_dtype storage = output ? output->storage : PTQ_U8;

    if (!input || input->storage != storage || input->count != 1 || (output && output->count != 1))
        return ptq_fail(err, PTQ_ERR_MODEL, "its activations are not codes of one size and scale");
    PTQ_TRY(accept_weights(node, channel_axis, err));
    return accept_bias(node, err);
}

ptq_status ptq_product_check_types(const ptq_call *call, ptq_dtype *output, ptq_error *err)
{
    const ptq_fusion *fusion = &call->node->fusion;

    for (size_t slot = 0; slot < call->in_count; slot++) {
        const ptq_qtype *type = fusion->inputs ? fusion->inputs[slot] : NULL;

        PTQ_TRY(ptq_expect_type(call, slot, type ? type->storage : PTQ_F32, err));
    }
    *output = fusion->inputs && fusion->output ? fusion->output->storage : PTQ_F32;
    return PTQ_OK;
}

bool ptq_product_is_constant(const ptq_call *call)
{
    return call->in[PTQ_LAYER_WEIGHTS] && ptq_tensor_count(call->in[PTQ_LAYER_WEIGHTS]) &&
           (!ptq_node_input(call->node, PTQ_LAYER_BIAS) || call->in[PTQ_LAYER_BIAS]);
}

bool ptq_product_will_run(const ptq_call *call)
{
    return ptq_shape_valid(&call->out->shape) && ptq_tensor_count(call->out);
}

static double bias_at(const ptq_call *call, size_t channel)
{
    const ptq_tensor *bias = ptq_call_input(call, PTQ_LAYER_BIAS);

    return bias ? ptq_tensor_real(bias, channel % ptq_tensor_count(bias)) : 0;
}

int64_t ptq_product_integer_bias(const ptq_call *call, size_t channel)
{
    const ptq_qtype *input = call->node->fusion.inputs[PTQ_LAYER_INPUT];
    const ptq_qtype *weights = call->node->fusion.inputs[PTQ_LAYER_WEIGHTS];
    double bias = bias_at(call, channel);

    if (bias != 0 && !bias_type(call->node))
        bias = rintf((float)bias / (input->scales[0] * weights->scales[channel % weights->count]));
    return (int64_t)fmin(fmax(bias, -0x1p47), 0x1p47);
}

/* By the values, since ONNX casts int4 weights to int8 on their way to an integer operator. */
static bool fits_int4(const ptq_qtype *type, const ptq_tensor *bytes)
{
    const size_t count = ptq_tensor_count(bytes);
    const uint8_t *codes = bytes->data;

    for (size_t i = 0; i < type->count; i++)
        if (type->zeros[i])
            return false;
    for (size_t i = 0; i < count; i++)
        if ((uint8_t)(codes[i] + 8) > 15)
            return false;
    return bytes->type == PTQ_I8;
}

static ptq_status read_codes(const ptq_call *call, size_t channels, ptq_arena *arena,
                             ptq_product *layer, ptq_error *err)
{
    const ptq_qtype *type = call->node->fusion.inputs[PTQ_LAYER_WEIGHTS];
    const bool is_signed = ptq_dtypes[type->storage].is_signed;
    const uint8_t sign_bit = is_signed ? 0x80 : 0;
    int32_t *zeros, *bias;
    ptq_tensor bytes;

    PTQ_TRY(ptq_tensor_load(call->in[PTQ_LAYER_WEIGHTS], is_signed ? PTQ_I8 : PTQ_U8, arena, &bytes,
                            err));
    PTQ_NEW(zeros, arena, channels, err);
    PTQ_NEW(bias, arena, channels, err);
    for (size_t channel = 0; channel < channels; channel++) {
        zeros[channel] = (uint8_t)type->zeros[channel % type->count] ^ sign_bit;
        bias[channel] = ptq_whole_steps((double)ptq_product_integer_bias(call, channel));
    }
    *layer = (ptq_product){
        .integer = true,
        .fits_int4 = fits_int4(type, &bytes),
        .constant = call->absorbed,
        .weights = bytes.data,
        .sign_bit = sign_bit,
        .input_zero = call->node->fusion.inputs[PTQ_LAYER_INPUT]->zeros[0],
        .weight_zeros = zeros,
        .bias = bias,
    };
    return PTQ_OK;
}

ptq_status ptq_product_read(const ptq_call *call, size_t channels, ptq_arena *arena,
                            ptq_product *layer, ptq_error *err)
{
    const float beta = ptq_attr_float(call->node, "beta", 1);
    float *bias;

    if (call->node->fusion.inputs)
        return read_codes(call, channels, arena, layer, err);
    PTQ_NEW(bias, arena, channels, err);
    for (size_t channel = 0; channel < channels; channel++)
        bias[channel] = beta * (float)bias_at(call, channel);
    *layer = (ptq_product){.weights = call->in[PTQ_LAYER_WEIGHTS]->data, .bias = bias};
    return PTQ_OK;
}

ptq_status ptq_prepare_blas(ptq_call *call, ptq_error *err)
{
    (void)call, (void)err;
    ptq_blas_use_one_thread();
    return PTQ_OK;
}

ptq_status ptq_reserve_scratch(ptq_call *call, ptq_shape shape, size_t element_size, size_t *offset,
                               ptq_error *err)
{
    if (!ptq_shape_valid(&shape))
        return ptq_fail(err, PTQ_ERR_MODEL, "it needs a buffer of shape %s, which is too large",
                        ptq_shape_print(&shape).text);
    *offset = call->scratch_bytes;
    call->scratch_bytes += ptq_round_up(ptq_shape_count(&shape) * element_size, PTQ_ALIGNMENT);
    return PTQ_OK;
}
