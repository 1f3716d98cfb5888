#ifndef PTQ_FORMATS_SAFETENSORS_CHAT_TEMPLATE_H
#define PTQ_FORMATS_SAFETENSORS_CHAT_TEMPLATE_H

#include "formats/safetensors/json.h"

/* A checkpoint's default one, in the arena; without any it has no data. `settings` is its
 * tokenizer_config.json, or NULL. */
ptq_status ptq_chat_template_read(const char *folder, const json_t *settings, ptq_arena *arena,
                                  ptq_bytes *template, ptq_error *err);

#endif
