/* The keys of config.json, as a family's class in transformers reads them. */
#ifndef PTQ_FORMATS_SAFETENSORS_SETTINGS_H
#define PTQ_FORMATS_SAFETENSORS_SETTINGS_H

#include "formats/decoder/decoder.h"
#include "formats/safetensors/json.h"

typedef struct ptq_settings {
    const json_t *config;
    const ptq_decoder_family *family;
} ptq_settings;

/* As Python tests a value. */
bool ptq_json_is_truthy(const json_t *value);

/* The family's name for one of Llama's keys. */
const char *ptq_settings_key(ptq_settings s, const char *key);

/* Under either name. It is NULL where absent, and may be JSON's null. */
const json_t *ptq_settings_given(ptq_settings s, const char *key);

/* The number that is given, or else the family's, or else `fallback`. */
double ptq_settings_real(ptq_settings s, const char *key, double fallback);

/* The same for a key that only some families have. It is 0 in the others, and for null. */
double ptq_settings_option(ptq_settings s, const char *key);

bool ptq_settings_flag(ptq_settings s, const char *key);

/* A `fallback` of 0 makes the key a must. */
ptq_status ptq_settings_size(ptq_settings s, const char *key, size_t fallback, size_t *size,
                             ptq_error *err);

/* The way to each output for a model that we cannot read. */
#define PTQ_OTHER_ROUTES                                                                       \
    "for GGUF, convert it with llama.cpp's convert_hf_to_gguf.py and quantize that file; for " \
    "compressed-tensors, use llm-compressor"

ptq_status ptq_settings_refuse(const char *key, const char *value, ptq_error *err);

/* Needs the decoder's sizes and windows. */
ptq_status ptq_settings_read_blocks(ptq_settings s, ptq_decoder *d, ptq_error *err);

/* Needs the decoder's sizes. */
ptq_status ptq_settings_read_rope(ptq_settings s, ptq_decoder *decoder, ptq_arena *arena,
                                  ptq_error *err);

#endif
