/* A GGUF file that no decoder of ours describes. Its matrices can still be rounded. */
#ifndef PTQ_FORMATS_GGUF_BY_NAME_H
#define PTQ_FORMATS_GGUF_BY_NAME_H

#include "formats/gguf/container.h"
#include "formats/model.h"

/* Makes a module of each tensor that llama-quantize would quantize, with the role that its name
 * tells, and a graph that has those layers and cannot run. `err` comes with the reason for that,
 * and keeps it where there is no such tensor. */
ptq_status ptq_gguf_read_by_name(ptq_model *model, ptq_error *err);

#endif
