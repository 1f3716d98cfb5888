/* The arithmetic is that of the compressed-tensors package. */
#include "storage/input_rounding.h"

#include "tensor/minifloat.h"

static float scale_for(const ptq_input_rounding *rounding, const float *values, size_t count)
{
    const float tiny = 1e-30F;
    float largest = 0;

    if (!rounding->dynamic)
        return rounding->scale;
    for (size_t i = 0; i < count; i++)
        largest = PTQ_MAX(largest, fabsf(values[i]));
    if (rounding->type == PTQ_I8) /* in blocks, it is llama.cpp's */
        return fmaxf(largest / (rounding->block ? 127 : 127.5F), tiny);
    if (rounding->type == PTQ_F8E4M3)
        return fmaxf(largest / PTQ_E4M3_LARGEST, tiny);
    if (rounding->scale == 0) /* from a mantissa of 1.75 on, the next power */
        return ldexpf(1, ilogbf(fminf(fmaxf(largest, tiny), 1e30F) / 1.75F) - 1);

    const float multiple = ptq_round_to_e4m3(largest / PTQ_E2M1_LARGEST / rounding->scale);
    return (multiple > 0 ? multiple : 0.125F) * rounding->scale;
}

static void round_block(const ptq_input_rounding *rounding, const float *from, size_t count,
                        float *to)
{
    const float scale = scale_for(rounding, from, count);
    const float least = (float)(INT8_MIN - rounding->zero), most = least + UINT8_MAX;

    for (size_t i = 0; rounding->type == PTQ_F8E4M3 && i < count; i++)
        to[i] = ptq_round_to_e4m3(from[i] / scale) * scale;
    for (size_t i = 0; rounding->type == PTQ_F4E2M1 && i < count; i++)
        to[i] = ptq_round_to_e2m1(from[i] / scale) * scale;
    for (size_t i = 0; rounding->type == PTQ_I8 && i < count; i++) {
        const float steps = from[i] / scale, above = steps < least ? least : steps;

        to[i] = rintf(above > most ? most : above) * scale;
    }
}

void ptq_round_input(const ptq_input_rounding *rounding, const float *from, size_t count,
                     size_t width, float *to)
{
    const size_t block = rounding->block ? rounding->block : width;

    for (size_t token = 0; token < count; token += width)
        for (size_t first = token; first < token + width; first += block)
            round_block(rounding, from + first, PTQ_MIN(block, token + width - first), to + first);
}

const char *ptq_input_rounding_name(const ptq_input_rounding *rounding)
{
    if (rounding->type == PTQ_F4E2M1)
        return rounding->block == PTQ_NVFP4_BLOCK ? "dynamic nvfp4" : "dynamic mxfp4";
    if (rounding->type == PTQ_F8E4M3 && rounding->dynamic)
        return rounding->block ? "dynamic fp8 in blocks" : "dynamic fp8";
    if (rounding->type == PTQ_I8)
        return rounding->dynamic ? "dynamic int8" : "int8";
    return rounding->type ? "fp8" : "float";
}
