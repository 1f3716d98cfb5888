#include "plan/activation_type.h"

#include "storage/codes.h"

#include <math.h>

/* Runtimes that want a zero point of 0 also want signed codes. */
ptq_code_form ptq_code_form_for(const ptq_target *target, const ptq_scheme *scheme)
{
    const bool wide = scheme->activations.type == PTQ_ACTIVATIONS_INT16;
    const bool symmetric =
        scheme->activations.symmetric || (wide && target->int16 == PTQ_INT16_SYMMETRIC);
    const bool is_signed = (symmetric && !target->lacks_signed_codes) ||
                           ptq_dtypes[target->activation_storage].is_signed;

    if (wide)
        return (ptq_code_form){is_signed ? PTQ_I16 : PTQ_U16, symmetric};
    return (ptq_code_form){is_signed ? PTQ_I8 : PTQ_U8, symmetric};
}

ptq_interval ptq_range_of_type(const ptq_qtype *type)
{
    return (ptq_interval){(double)(type->min - type->zeros[0]) * type->scales[0],
                          (double)(type->max - type->zeros[0]) * type->scales[0]};
}

ptq_interval ptq_range_of_constant(const ptq_tensor *constant)
{
    ptq_interval range = {0};

    for (size_t i = 0; i < ptq_tensor_count(constant); i++) {
        const double value = ptq_tensor_real(constant, i);

        if (isfinite(value))
            range = (ptq_interval){fmin(range.low, value), fmax(range.high, value)};
    }
    return range;
}

/* Gives `type` the learned steps, if it can hold them and still cut off where training did. If not,
 * it keeps the learned range in steps of its own. */
static void take_learned_steps(const ptq_target *target, ptq_code_form wanted,
                               const ptq_qtype *learned, ptq_qtype *type)
{
    const ptq_dtype_traits *from = &ptq_dtypes[learned->storage], *to = &ptq_dtypes[wanted.storage];
    const int64_t shift = to->min - from->min,
                  spare = to->max - to->min - (learned->max - learned->min);
    const bool clamps = target->narrow_codes && to->bits == 8;

    if (from->bits != to->bits || (spare > 1 && !clamps) ||
        (wanted.symmetric && learned->zeros[0] + shift != 0))
        return;
    type->scales[0] = learned->scales[0];
    type->zeros[0] = (int32_t)(learned->zeros[0] + shift);
    if (clamps) {
        type->min = learned->min + shift;
        type->max = learned->max + shift;
    }
}

ptq_status ptq_activation_type_make(ptq_plan *plan, ptq_code_form wanted, ptq_interval range,
                                    const ptq_qtype *learned, const ptq_qtype **type,
                                    ptq_error *err)
{
    ptq_qtype *made;

    PTQ_NEW(made, &plan->arena, 1, err);
    PTQ_TRY(ptq_qtype_per_tensor(made, wanted.storage, 1, 0, &plan->arena, err));
    /* An empty range takes an ordinary scale: a tiny one upsets its neighbours. */
    ptq_qtype_fit(made, 0, range.low, range.high > range.low ? range.high : 1, wanted.symmetric);
    if (learned && learned->kind == PTQ_PER_TENSOR)
        take_learned_steps(plan->target, wanted, learned, made);
    *type = made;
    return PTQ_OK;
}
