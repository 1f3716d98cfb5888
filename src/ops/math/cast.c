/* Casts between element types. */
#include "ops/families.h"
#include "ops/math/common.h"
#include "tensor/convert.h"
#include "tensor/minifloat.h"

#include <string.h>

static ptq_status cast_accepts(const ptq_node *node, ptq_error *err)
{
    if (ptq_attr_type(node, "to", PTQ_NO_TYPE) == PTQ_NO_TYPE)
        return ptq_fail(err, PTQ_ERR_MODEL, "the type in 'to' is not supported");
    return PTQ_OK;
}

static ptq_status infer(ptq_call *call, ptq_error *err)
{
    const ptq_dtype to =
        call->in_count > 1 ? call->in[1]->type : ptq_attr_type(call->node, "to", PTQ_NO_TYPE);

    if (call->in[0]->type == PTQ_NO_TYPE)
        return ptq_refuse_type(call, 0, err);
    if (to == PTQ_NO_TYPE)
        return ptq_refuse_type(call, 1, err);
    ptq_shape_like_input(call, to);
    call->scratch_bytes = ptq_keep_nibbles_plain(call);
    return PTQ_OK;
}

static void cast_to_minifloats(const ptq_node *node, const ptq_tensor *x, ptq_tensor *out)
{
    const bool saturate = ptq_attr_int(node, "saturate", 1);
    const char *mode = ptq_attr_text(node, "round_mode", "up");
    const ptq_power_rounding rounding = strcmp(mode, "down") == 0      ? PTQ_POWER_DOWN
                                        : strcmp(mode, "nearest") == 0 ? PTQ_POWER_NEAREST
                                                                       : PTQ_POWER_UP;

    for (size_t i = 0, count = ptq_tensor_count(x); i < count; i++) {
        const double value = ptq_tensor_real(x, i);

        ptq_element_set_code(out->data, out->type, i,
                             out->type == PTQ_F8E8M0
                                 ? ptq_e8m0_code(value, rounding, saturate)
                                 : ptq_minifloat_code(out->type, value, saturate));
    }
}

static ptq_status run(ptq_call *call, ptq_error *err)
{
    const ptq_tensor x = ptq_prepare_nibbles(call);

    (void)err;
    if (ptq_dtype_is_minifloat(call->out->type))
        cast_to_minifloats(call->node, &x, call->out);
    else
        ptq_convert(call->out->data, call->out->type, x.data, x.type, ptq_tensor_count(&x));
    return PTQ_OK;
}

const ptq_op ptq_cast_ops[] = {
    {"Cast", .traits.flags = PTQ_OP_CASTS, .min_inputs = 1, .max_inputs = 1,
     .layout = PTQ_TAKES_ANY_LAYOUT, .accepts = cast_accepts, .infer = infer, .run = run},
    {"CastLike", .traits.flags = PTQ_OP_CASTS, .min_inputs = 2, .max_inputs = 2,
     .layout = PTQ_TAKES_ANY_LAYOUT, .infer = infer, .run = run},
    {0},
};
