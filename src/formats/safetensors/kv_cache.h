/* A KV cache in FP8, as the tensors k_scale and v_scale of each attention module. */
#ifndef PTQ_FORMATS_SAFETENSORS_KV_CACHE_H
#define PTQ_FORMATS_SAFETENSORS_KV_CACHE_H

#include "formats/decoder/decoder.h"
#include "formats/decoder/tensors.h"

/* The attributes of an attention node that give a writer its keys' and its values' scale. */
extern const char *const ptq_cache_scale_names[2];

/* The attention node whose result the layer projects; NULL for any other node. */
ptq_node *ptq_attention_before(const ptq_node *layer);

/* Makes the model's graph round the keys and values that the set has scales for. */
ptq_status ptq_kv_cache_read(ptq_model *model, const ptq_tensor_set *set, ptq_error *err);

typedef PTQ_LIST(ptq_named_tensor) ptq_tensor_list;

/* Adds the scales that the graph's attributes give. */
ptq_status ptq_kv_cache_list(const ptq_graph *graph, ptq_tensor_list *tensors, ptq_error *err);

#endif
