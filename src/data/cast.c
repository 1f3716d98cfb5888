#include "data/cast.h"

#include "tensor/minifloat.h"

#include <math.h>

static bool holds_every_value(ptq_dtype from, ptq_dtype to)
{
    const ptq_dtype_traits *source = &ptq_dtypes[from], *target = &ptq_dtypes[to];

    if (from == to)
        return true;
    if (target->is_float)
        return source->bits < target->bits;
    return !source->is_float && from != PTQ_U64 && source->min >= target->min &&
           source->max <= target->max;
}

/* Rounding to a float is no change of meaning, but overflowing it is. */
static bool value_kept(const ptq_tensor *source, const ptq_tensor *result, size_t index)
{
    const double before = ptq_tensor_real(source, index), after = ptq_tensor_real(result, index);

    if (ptq_dtype_is_minifloat(result->type) && !isnan(before))
        return after == before || fabs(before) <= ptq_minifloat_largest(result->type);
    return ptq_dtypes[result->type].is_float ? !isinf(after) || isinf(before) : after == before;
}

/* Pixels and NumPy's default type are what samples usually come in, so they get plain loops.
 * False when a value may have overflowed. */
static bool usual_to_f32(const ptq_tensor *source, float *restrict to)
{
    const size_t count = ptq_tensor_count(source);
    const uint8_t *pixels = source->data;
    const double *reals = source->data;
    int infinite = 0;

    if (source->type == PTQ_U8) {
        for (size_t i = 0; i < count; i++)
            to[i] = pixels[i];
    } else {
        for (size_t i = 0; i < count; i++) {
            to[i] = (float)reals[i];
            infinite |= fabsf(to[i]) == INFINITY;
        }
    }
    return !infinite;
}

ptq_status ptq_cast(const ptq_tensor *source, ptq_dtype type, ptq_arena *arena, ptq_tensor *result,
                    ptq_error *err)
{
    const size_t count = ptq_tensor_count(source);
    bool is_safe = holds_every_value(source->type, type);

    if (type == PTQ_F32 && (source->type == PTQ_U8 || source->type == PTQ_F64)) {
        *result = (ptq_tensor){.type = type, .shape = source->shape};
        PTQ_TRY(ptq_tensor_alloc(result, arena, err));
        is_safe = usual_to_f32(source, result->data);
    } else {
        PTQ_TRY(ptq_tensor_load(source, type, arena, result, err));
    }
    for (size_t i = 0; !is_safe && i < count; i++)
        if (!value_kept(source, result, i))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "its value %.15g is outside the range of %s, which the model takes; "
                            "prepare the samples as the model expects them",
                            ptq_tensor_real(source, i), ptq_dtypes[type].name);
    return PTQ_OK;
}
