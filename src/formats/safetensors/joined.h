/* A block's gate and up in one tensor, and its experts stacked. Each matrix becomes a module. */
#ifndef PTQ_FORMATS_SAFETENSORS_JOINED_H
#define PTQ_FORMATS_SAFETENSORS_JOINED_H

#include "formats/decoder/decoder.h"
#include "formats/decoder/tensors.h"

bool ptq_module_is_joined(const ptq_decoder *decoder, const ptq_tensor_set *set,
                          const ptq_module *module);

/* For a block's first gate, reads it and the gates, ups and downs that follow it in the list. */
ptq_status ptq_joined_read(ptq_model *model, const ptq_decoder *decoder, const ptq_tensor_set *set,
                           ptq_module *first, ptq_error *err);

#endif
