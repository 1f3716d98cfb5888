/* Checkpoints that come with weights in FP8 or in floats of 4 bits, as sources. Their matrices are
 * decoded to bfloat16, as transformers decodes them. */
#ifndef PTQ_FORMATS_SAFETENSORS_DECODED_H
#define PTQ_FORMATS_SAFETENSORS_DECODED_H

#include "formats/decoder/decoder.h"
#include "formats/decoder/derived.h"
#include "formats/decoder/tensors.h"

/* Gives a checkpoint's model a new graph, in which those matrices are floats and no input is
 * rounded. Any other model stays as it is. */
ptq_status ptq_checkpoint_decode(ptq_model *model, ptq_error *err);

/* gpt-oss's experts in MXFP4: `stem`_blocks and `stem`_scales, for a stack of that shape: experts,
 * rows and columns. Gives those rows as one matrix. That has no type
 * where the set lacks such tensors. */
ptq_status ptq_mxfp4_stack_read(ptq_model *model, const ptq_tensor_set *set, const char *stem,
                                ptq_shape shape, ptq_every rows, ptq_tensor *matrix,
                                ptq_error *err);

#endif
