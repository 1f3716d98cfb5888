#include "formats/decoder/tensors.h"

#include <fnmatch.h>
#include <stdio.h>

ptq_status ptq_tensor_set_add(ptq_tensor_set *set, ptq_named_tensor entry, ptq_arena *arena,
                              ptq_error *err)
{
    if (ptq_names_get(&set->by_name, entry.name))
        return ptq_fail(err, PTQ_ERR_MODEL, "tensor '%s' is there twice; save the model anew",
                        entry.name);
    entry.tensor.mapped = true;

    ptq_named_tensor *kept = ptq_arena_copy(arena, &entry, sizeof entry);
    PTQ_TRY_MEMORY(kept, err);
    PTQ_PUSH(set->all, arena, err, kept);
    return ptq_names_set(&set->by_name, arena, kept->name, kept, err);
}

const ptq_named_tensor *ptq_tensor_set_take(const ptq_tensor_set *set, const char *stem,
                                            const char *suffix)
{
    char name[128]; /* both parts are our own */

    snprintf(name, sizeof name, "%s%s", stem, suffix);

    ptq_named_tensor *found = ptq_names_get(&set->by_name, name);
    if (found)
        found->taken = true;
    return found;
}

ptq_status ptq_tensor_set_take_floats(const ptq_tensor_set *set, const char *stem,
                                      const char *suffix, ptq_shape shape, ptq_tensor *tensor,
                                      ptq_error *err)
{
    const ptq_named_tensor *found = ptq_tensor_set_take(set, stem, suffix);

    if (!found)
        return ptq_fail(err, PTQ_ERR_MODEL, "tensor '%s%s' is missing; download the model again",
                        stem, suffix);
    *tensor = found->tensor;
    if (tensor->type != PTQ_F32 && tensor->type != PTQ_F16 && tensor->type != PTQ_BF16)
        return ptq_fail(
            err, PTQ_ERR_MODEL, "tensor '%s' is %s; save the model in float32, float16 or bfloat16",
            found->name, found->storage ? found->storage->name : ptq_dtypes[tensor->type].name);
    if (!ptq_shape_equal(&tensor->shape, &shape))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "tensor '%s' has shape %s, but the model's settings make it %s; check that "
                        "they belong together",
                        found->name, ptq_shape_print(&tensor->shape).text,
                        ptq_shape_print(&shape).text);
    return PTQ_OK;
}

ptq_tensor ptq_tensor_part(const ptq_tensor *stack, ptq_shape shape, size_t index)
{
    ptq_tensor part = *stack;

    part.shape = shape;
    part.data = (char *)part.data + index * ptq_tensor_bytes(&part);
    return part;
}

void ptq_tensor_set_pass_over(const ptq_tensor_set *set, const char *pattern)
{
    for (size_t i = 0; i < set->all.count; i++)
        set->all.items[i]->taken |= fnmatch(pattern, set->all.items[i]->name, 0) == 0;
}

ptq_status ptq_tensor_set_refuse_rest(const ptq_tensor_set *set, ptq_error *err)
{
    for (size_t i = 0; i < set->all.count; i++)
        if (!set->all.items[i]->taken)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "tensor '%s' is no part of a decoder that we support; merge any "
                            "adapters, and save the plain model",
                            set->all.items[i]->name);
    return PTQ_OK;
}
