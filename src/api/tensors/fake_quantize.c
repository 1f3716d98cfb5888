#include "api/arguments.h"
#include "api/handles.h"

#include "storage/codes.h"
#include "storage/qtype_text.h"

#include <ptq/tensors.h>

static ptq_status fake_quantize(const ptq_view *view, const char *text, ptq_tensor result,
                                ptq_arena *arena, ptq_error *err)
{
    ptq_tensor values;
    ptq_qtype type;

    PTQ_TRY(ptq_view_floats(view, arena, &values, err));

    ptq_status status = ptq_qtype_parse(text, &type, arena, err);
    if (status == PTQ_OK)
        status = ptq_qtype_verify(&type, &values.shape, err);
    PTQ_TRY_AT(status == PTQ_ERR_MODEL ? PTQ_ERR_USAGE : status, err, "the quantized type");

    ptq_tensor codes = {.type = type.storage, .shape = values.shape};
    PTQ_TRY(ptq_tensor_alloc(&codes, arena, err));
    result.shape = values.shape;
    ptq_quantize_tensor(&values, &type, &codes);
    ptq_dequantize_tensor(&codes, &type, &result);
    return PTQ_OK;
}

ptq_status ptq_fake_quantize(ptq_context *context, const ptq_view *values, const char *type,
                             float *result)
{
    ptq_arena arena = {0};

    PTQ_NEED(context, values && type && result);
    const ptq_status status = fake_quantize(
        values, type, (ptq_tensor){.type = PTQ_F32, .data = result}, &arena, &context->err);
    ptq_arena_free(&arena);
    return ptq_api_end(context, status);
}
