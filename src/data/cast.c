#include "data/cast.h"

#include <math.h>

static bool holds_every_value(ptq_dtype from, ptq_dtype to)
{
    const ptq_dtype_traits *source = &ptq_dtypes[from], *target = &ptq_dtypes[to];

    if (from == to)
        return true;
    if (target->is_float)
        return source->bits < target->bits;
    return from != PTQ_U64 && source->min >= target->min && source->max <= target->max;
}

/* Rounding to a float is no change of meaning, but overflowing it is. */
static bool value_kept(const ptq_tensor *source, const ptq_tensor *result, size_t index)
{
    const double before = ptq_tensor_real(source, index), after = ptq_tensor_real(result, index);

    return ptq_dtypes[result->type].is_float ? !isinf(after) || isinf(before) : after == before;
}

ptq_status ptq_cast(const ptq_tensor *source, ptq_dtype type, ptq_arena *arena, ptq_tensor *result,
                    ptq_error *err)
{
    const size_t count = ptq_tensor_count(source);

    PTQ_TRY(ptq_tensor_load(source, type, arena, result, err));
    if (holds_every_value(source->type, type))
        return PTQ_OK;
    for (size_t i = 0; i < count; i++)
        if (!value_kept(source, result, i))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "its value %.15g is outside the range of %s, which the model takes; "
                            "prepare the samples as the model expects them",
                            ptq_tensor_real(source, i), ptq_dtypes[type].name);
    return PTQ_OK;
}
