#include "ops/math/common.h"

#include "graph/convert.h"
#include "graph/strided.h"

const void *ptq_variant(const ptq_node *node)
{
    return ptq_op_find(node->op)->variant;
}

void ptq_shape_like_input(ptq_call *call, ptq_dtype type)
{
    call->out[0].type = type;
    call->out[0].shape = call->in[0]->shape;
    call->out[0].layout = call->in[0]->layout;
}

ptq_status ptq_infer_float_map(ptq_call *call, ptq_error *err)
{
    for (size_t slot = 0; slot < call->in_count; slot++)
        PTQ_TRY(ptq_expect_type(call, slot, PTQ_F32, err));
    ptq_shape_like_input(call, PTQ_F32);
    return PTQ_OK;
}

ptq_status ptq_infer_code_map(ptq_call *call, ptq_error *err)
{
    ptq_shape_like_input(call, PTQ_U8);
    return ptq_expect_type(call, 0, PTQ_U8, err);
}

ptq_status ptq_refuse_type(const ptq_call *call, size_t slot, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL, "input %zu is %s, which is not supported", slot,
                    ptq_dtypes[call->in[slot]->type].name);
}

bool ptq_is_whole_integer(ptq_dtype type)
{
    return ptq_dtype_size(type) && !ptq_dtypes[type].is_float && type != PTQ_BOOL;
}

int64_t ptq_ordered_int(const void *data, ptq_dtype type, size_t index)
{
    return ptq_element_int(data, type, index) ^ (type == PTQ_U64 ? INT64_MIN : 0);
}

size_t ptq_keep_nibbles_plain(ptq_call *call)
{
    if (ptq_dtype_size(call->out->type) || call->out->layout == PTQ_PLAIN)
        return 0;
    call->out->layout = PTQ_PLAIN;
    return ptq_round_up(ptq_tensor_bytes(call->in[0]), PTQ_ALIGNMENT);
}

ptq_tensor ptq_prepare_nibbles(const ptq_call *call)
{
    const ptq_tensor *out = call->out;
    ptq_tensor x = *call->in[0];

    if (!ptq_dtype_size(out->type)) /* an odd count leaves half of the last byte unwritten */
        ((uint8_t *)out->data)[ptq_tensor_bytes(out) - 1] = 0;
    if (x.layout != out->layout) {
        x.layout = out->layout;
        x.data = call->scratch;
        ptq_tensor_copy(&x, call->in[0]);
    }
    return x;
}

ptq_axis_view ptq_view_along(const ptq_tensor *tensor, int axis)
{
    const size_t extent = (size_t)tensor->shape.dims[axis];
    const size_t inner = (size_t)ptq_tensor_strides(tensor).of[axis];
    const size_t count = ptq_tensor_count(tensor);

    return (ptq_axis_view){count ? count / (extent * inner) : 0, extent, inner};
}

ptq_status ptq_infer_view(ptq_call *call, int64_t given, int *axis, ptq_error *err)
{
    ptq_axis_view *view;

    PTQ_TRY(ptq_resolve_axis(given, call->in[0]->shape.rank, axis, err));
    PTQ_NEW(view, call->arena, 1, err);
    *view = ptq_view_along(call->in[0], *axis);
    call->state = view;
    return PTQ_OK;
}

static bool is_plain_uint8(const ptq_qtype *type)
{
    return type && type->storage == PTQ_U8 && type->kind == PTQ_PER_TENSOR &&
           type->expressed == PTQ_F32;
}

ptq_status ptq_accepts_codes(const ptq_node *node, ptq_error *err)
{
    const ptq_op *op = ptq_op_find(node->op);
    bool fits = is_plain_uint8(node->fusion.output);

    for (size_t slot = 0; slot < node->inputs.count; slot++)
        fits &= !ptq_op_is_data_input(op, slot) || is_plain_uint8(node->fusion.inputs[slot]);
    if (fits)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL, "its integer form needs 8-bit tensors of one scale each");
}

static ptq_coding coding_of(const ptq_qtype *type)
{
    return (ptq_coding){type->scales[0], type->zeros[0], (uint8_t)type->min, (uint8_t)type->max, 0};
}

ptq_coding ptq_input_coding(const ptq_node *node, size_t slot)
{
    return coding_of(node->fusion.inputs[slot]);
}

ptq_coding ptq_output_coding(const ptq_call *call)
{
    const ptq_fusion *fusion = &call->node->fusion;
    ptq_coding coding = coding_of(fusion->output);
    uint8_t ends[2];

    if (fusion->clamps) {
        call->kernels->vector.quantize(ends, (float[]){fusion->min, fusion->max}, 2, &coding);
        coding.min = ends[0];
        coding.max = ends[1];
    }
    return coding;
}
