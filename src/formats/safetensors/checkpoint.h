/* Checkpoint folders as transformers saves them: float, or quantized as compressed-tensors. */
#ifndef PTQ_FORMATS_SAFETENSORS_CHECKPOINT_H
#define PTQ_FORMATS_SAFETENSORS_CHECKPOINT_H

#include "formats/model.h"

/* Reads the folder at `model->path`. */
ptq_status ptq_checkpoint_read(ptq_model *model, ptq_error *err);

/* Makes the folder `path`. */
ptq_status ptq_checkpoint_write(const ptq_model *model, ptq_graph *graph, const char *path,
                                ptq_error *err);

/* Refuses a destination that holds anything but the files of such an output. */
ptq_status ptq_checkpoint_may_replace(const char *path, ptq_error *err);

/* Refuses, before any work is spent, a decoder whose layers transformers could not load so. */
ptq_status ptq_checkpoint_accepts(const ptq_model *model, ptq_error *err);

#endif
