#include "ops/dense/finish.h"

#include <math.h>

/* A real bound in steps from the zero point, within what a code can hold. */
static float bound_in_steps(float bound, const ptq_qtype *type)
{
    const int32_t zero = type->zeros[0];

    return fminf(fmaxf(rintf(bound / type->scales[0]), (float)-zero), (float)(UINT8_MAX - zero));
}

/* The order of the operations is ONNX Runtime's. */
static float multiplier(const ptq_fusion *fusion, float alpha, size_t channel)
{
    const ptq_qtype *weights = fusion->inputs[1];
    const float product =
        alpha * fusion->inputs[0]->scales[0] * weights->scales[channel % weights->count];

    return fusion->output ? product / fusion->output->scales[0] : product;
}

ptq_status ptq_finish_create(const ptq_call *call, size_t channels, size_t columns,
                             ptq_arena *arena, ptq_finish *finish, ptq_error *err)
{
    const ptq_fusion *fusion = &call->node->fusion;
    const float alpha = ptq_attr_float(call->node, "alpha", 1);
    float *scales;

    *finish = (ptq_finish){
        .min = fusion->clamps ? fusion->min : -INFINITY,
        .max = fusion->clamps ? fusion->max : INFINITY,
        .out_size = sizeof(float),
    };
    if (!fusion->inputs)
        return PTQ_OK;

    PTQ_NEW(scales, arena, columns, err);
    for (size_t column = 0; column < columns; column++)
        scales[column] = multiplier(fusion, alpha, column % channels);
    finish->scales = scales;
    finish->scale = call->kernels->dense.scale_to_f32;
    if (fusion->output) {
        finish->scale = call->kernels->dense.scale_to_u8;
        finish->min = bound_in_steps(finish->min, fusion->output);
        finish->max = bound_in_steps(finish->max, fusion->output);
        finish->zero = fusion->output->zeros[0];
        finish->out_size = sizeof(uint8_t);
    }
    return PTQ_OK;
}

void ptq_requantize(const ptq_finish *finish, ptq_sums sums, void *out, size_t out_stride)
{
    finish->scale(&(ptq_scale_block){
        .sums = sums.values,
        .scales = finish->scales + sums.first_column,
        .out = out,
        .rows = sums.rows,
        .columns = sums.columns,
        .sums_stride = sums.stride,
        .out_stride = out_stride,
        .min = finish->min,
        .max = finish->max,
        .zero = finish->zero,
    });
}

void ptq_clamp_output(const ptq_call *call)
{
    const ptq_fusion fusion = call->node->fusion;
    const size_t count = fusion.clamps ? ptq_tensor_count(call->out) : 0;
    float *values = call->out->data;

    for (size_t i = 0; i < count; i++) {
        const float raised = values[i] < fusion.min ? fusion.min : values[i];

        values[i] = raised > fusion.max ? fusion.max : raised;
    }
}
