/* The named tensors of a checkpoint, which its reader takes one by one. */
#ifndef PTQ_FORMATS_DECODER_TENSORS_H
#define PTQ_FORMATS_DECODER_TENSORS_H

#include "base/names.h"
#include "storage/storage.h"
#include "tensor/tensor.h"

typedef struct ptq_named_tensor {
    const char *name;
    ptq_tensor tensor;
    const ptq_storage *storage; /* where set, the tensor is the bytes of its blocks */
    bool taken;
} ptq_named_tensor;

/* A zeroed one is empty. */
typedef struct ptq_tensor_set {
    ptq_names by_name;
    PTQ_LIST(ptq_named_tensor *) all;
} ptq_tensor_set;

/* The entry's data is in a mapped file. Refuses a name that is there already. */
ptq_status ptq_tensor_set_add(ptq_tensor_set *set, ptq_named_tensor entry, ptq_arena *arena,
                              ptq_error *err);

/* The one called `stem` + `suffix`, or NULL. */
const ptq_named_tensor *ptq_tensor_set_take(const ptq_tensor_set *set, const char *stem,
                                            const char *suffix);

/* The same for one that must be there, with floats of that shape. */
ptq_status ptq_tensor_set_take_floats(const ptq_tensor_set *set, const char *stem,
                                      const char *suffix, ptq_shape shape, ptq_tensor *tensor,
                                      ptq_error *err);

/* Number `index` of the tensors of that shape that lie one after the other in `stack`. */
ptq_tensor ptq_tensor_part(const ptq_tensor *stack, ptq_shape shape, size_t index);

/* Passes over all whose names match a shell's pattern. */
void ptq_tensor_set_pass_over(const ptq_tensor_set *set, const char *pattern);

/* A tensor that nothing took stands for arithmetic that we would leave out. */
ptq_status ptq_tensor_set_refuse_rest(const ptq_tensor_set *set, ptq_error *err);

#endif
