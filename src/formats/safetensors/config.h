/* config.json: the decoder's hyperparameters, and how its weights are quantized. */
#ifndef PTQ_FORMATS_SAFETENSORS_CONFIG_H
#define PTQ_FORMATS_SAFETENSORS_CONFIG_H

#include "formats/decoder/decoder.h"
#include "formats/decoder/tensors.h"
#include "formats/safetensors/json.h"

/* Fills in all but the modules. Refuses, by name, whatever would need other arithmetic. */
ptq_status ptq_config_read_decoder(const json_t *config, ptq_decoder *decoder, ptq_arena *arena,
                                   ptq_error *err);

bool ptq_config_has_bias(const json_t *config, const ptq_decoder *decoder,
                         const ptq_module *module);

/* The part of a multimodal model's config that is its text model's. NULL for any other model. */
json_t *ptq_config_text_model(const json_t *config);

/* Such as eos_token_id, from the top level or else from that part. */
json_t *ptq_config_token(const json_t *config, const char *key);

/* Replaces such a config by one for the text model alone. */
ptq_status ptq_config_unwrap(json_t **config, const ptq_decoder *decoder, ptq_error *err);

/* `settings` is the quantization_config. Refuses what the functions below cannot read, and restates
 * the method "fp8" for them. */
ptq_status ptq_compressed_accept(json_t *settings, ptq_error *err);

/* Sets the module's quantized matrix, if the tensors hold one for it. */
ptq_status ptq_compressed_read(const json_t *settings, const ptq_tensor_set *set,
                               ptq_module *module, ptq_error *err);

/* The quantization_config for the decoder's modules. It is NULL where nothing is quantized. */
ptq_status ptq_compressed_describe(const ptq_decoder *decoder, bool rounds_cache, json_t **settings,
                                   ptq_error *err);

#endif
