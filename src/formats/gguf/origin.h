/* Where a model comes from: its name, and from its card the licence and the base models. */
#ifndef PTQ_FORMATS_GGUF_ORIGIN_H
#define PTQ_FORMATS_GGUF_ORIGIN_H

#include "formats/gguf/container.h"

/* The folder's name, or in the hub's cache the repository's. NULL when memory runs out. */
const char *ptq_checkpoint_name(const char *folder, ptq_arena *arena);

/* The card is the YAML at the top of README.md. One that is missing or damaged says nothing. */
ptq_status ptq_gguf_put_origin(ptq_gguf_keys *keys, const char *folder, ptq_error *err);

#endif
