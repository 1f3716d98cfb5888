/* What makes a checkpoint an embedder or a reranker: its class, and sentence-transformers' files.
 */
#ifndef PTQ_FORMATS_SAFETENSORS_POOLING_H
#define PTQ_FORMATS_SAFETENSORS_POOLING_H

#include "formats/decoder/decoder.h"
#include "formats/decoder/tensors.h"
#include "formats/safetensors/json.h"

#define PTQ_MODULES_FILE "modules.json"

/* The tokens whose logits make a causal reranker's score. Each is SIZE_MAX where there is none. */
typedef struct ptq_answers {
    size_t yes, no;
} ptq_answers;

/* Sets the pooling of a decoder that has its other hyperparameters. */
ptq_status ptq_pooling_read(ptq_model *model, const json_t *config, ptq_decoder *decoder,
                            ptq_answers *answers, ptq_error *err);

/* Gives a causal reranker's classifier its two rows: those of the answers in the head, or else the
 * one of its own and zeros. */
ptq_status ptq_answers_read(ptq_model *model, const ptq_tensor_set *set, ptq_answers answers,
                            ptq_decoder *decoder, ptq_module *classifier, ptq_error *err);

#endif
