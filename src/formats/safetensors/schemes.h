/* The `weights` and `input_activations` of a group in compressed-tensors' quantization_config. */
#ifndef PTQ_FORMATS_SAFETENSORS_SCHEMES_H
#define PTQ_FORMATS_SAFETENSORS_SCHEMES_H

#include "formats/safetensors/json.h"
#include "storage/qmatrix.h"

/* With no scale yet. False for a way that we lack; NULL gives none. */
bool ptq_inputs_from_json(const json_t *inputs, ptq_input_rounding *rounding);

/* The type of float weights, or NULL for one that we lack. */
const ptq_storage *ptq_float_storage_from_json(const json_t *weights);

/* Each gives NULL when memory runs out. */
json_t *ptq_inputs_to_json(const ptq_input_rounding *rounding);
json_t *ptq_group_to_json(const ptq_qmatrix *matrix);

#endif
