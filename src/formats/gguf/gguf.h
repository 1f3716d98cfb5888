/* GGUF, the format of llama.cpp. */
#ifndef PTQ_FORMATS_GGUF_GGUF_H
#define PTQ_FORMATS_GGUF_GGUF_H

#include "formats/model.h"

bool ptq_gguf_recognizes(ptq_bytes file);
ptq_status ptq_gguf_read(ptq_model *model, const char *signature, ptq_error *err);

/* For a checkpoint or a float GGUF file. A path that names the first of several parts gets the
 * others beside it. */
ptq_status ptq_gguf_write(const ptq_model *model, ptq_graph *graph, const ptq_target *target,
                          const char *path, ptq_error *err);

/* Refuses, before any work is spent, a decoder or a tokenizer that llama.cpp would get wrong. */
ptq_status ptq_gguf_accepts(const ptq_model *model, const char *path, ptq_error *err);

#endif
