/* A language model of the Llama kind, as hyperparameters and named weights.
 *
 * Checkpoints have no graph. Their readers fill in this record, and one builder makes the graph. */
#ifndef PTQ_FORMATS_DECODER_DECODER_H
#define PTQ_FORMATS_DECODER_DECODER_H

#include "formats/model.h"
#include "storage/qmatrix.h"

typedef enum ptq_module_role {
    PTQ_EMBEDDING,
    PTQ_ATTENTION_NORM, /* from here, one for each block */
    PTQ_QUERY,
    PTQ_KEY,
    PTQ_VALUE,
    PTQ_QUERY_NORM,
    PTQ_KEY_NORM,
    PTQ_ATTENTION_OUT,
    PTQ_MLP_NORM,
    PTQ_GATE,
    PTQ_UP,
    PTQ_DOWN,
    PTQ_FINAL_NORM,
    PTQ_HEAD,
} ptq_module_role;

/* An architecture. Sets of modules have a bit for each role. */
typedef struct ptq_decoder_family {
    const char *model_type, *class_name; /* in config.json */
    const char *architecture;            /* in GGUF */
    /* What transformers assumes where config.json is silent. 0 follows from the other sizes. */
    size_t key_heads, head_size, context, window;
    const char *names[PTQ_HEAD]; /* of the modules that are not named as Llama's are */
    unsigned biases;             /* that it always has */
    unsigned optional_biases;    /* that attention_bias and mlp_bias turn on */
    bool always_slides;          /* its window needs no use_sliding_window */
    bool normalizes_heads;
    bool has_multipliers;
    /* Its models may have experts and recurrent layers, and only one with neither is read. That has
     * gate and up in one tensor, shared_mlp.input_linear. */
    bool is_hybrid;
    /* In llama.cpp */
    bool interleaves; /* the two halves of each query and key head alternate */
    bool lacks_biases, lacks_head_size;
} ptq_decoder_family;

extern const ptq_decoder_family ptq_decoder_families[]; /* ends with a zeroed one */

/* Their model types or their architectures, as "llama, qwen2", for messages. */
const char *ptq_decoder_family_names(bool in_gguf, char (*text)[256]);

typedef struct ptq_module {
    ptq_module_role role;
    const char *name, *gguf_name; /* without ".weight" */
    size_t rows, columns;         /* a norm has no columns */
    size_t block;
    /* What the file holds. Float weights have a type, and quantized ones have rows. */
    ptq_tensor weights, bias;
    ptq_qmatrix quantized;
    ptq_dtype written_type; /* for a writer: what to convert the float weights to */
} ptq_module;

/* The attribute of a module's node that sets its `written_type`. */
#define PTQ_WRITTEN_TYPE "written_type"

/* Granite's. Each is 0 where there is none. */
typedef struct ptq_multipliers {
    double embedding;
    double residual;  /* of each branch */
    double attention; /* of the scores, in place of one over the root of the heads' size */
    double logits;    /* divides them */
} ptq_multipliers;

typedef struct ptq_decoder {
    const ptq_decoder_family *family;
    size_t blocks, width, mlp_width, heads, key_heads, head_size, vocabulary, context;
    size_t window; /* how many tokens each one sees; 0 for all before it */
    size_t experts;
    size_t value_count; /* of matrices, where that is not one for each block; otherwise 0 */
    double epsilon, rope_base;
    double rope_stretch;        /* divides every position */
    const float *rope_divisors; /* of each pair's frequency; may be NULL */
    ptq_multipliers multipliers;
    bool interleaved; /* the query and key weights are in the family's GGUF order */
    bool tied;        /* the head has the embedding's weights */
    bool cannot_run;  /* it has only matrices, and the sizes that a mix goes by */
    PTQ_LIST(ptq_module) modules;
} ptq_decoder;

/* Checks the hyperparameters, and lists the modules that they call for, in execution order. No
 * block can do without tensors, so `tensor_count` bounds the work. */
ptq_status ptq_decoder_list_modules(ptq_decoder *decoder, size_t tensor_count, ptq_arena *arena,
                                    ptq_error *err);

/* Of its float weights. */
ptq_shape ptq_module_shape(const ptq_module *module);

/* Which of a query or key matrix's rows stands at `place` once it is interleaved. */
size_t ptq_interleaved_row(const ptq_decoder *decoder, size_t place);

/* The value of a module's matrix: a constant, unless it is quantized. */
ptq_status ptq_decoder_matrix(ptq_graph *graph, const ptq_module *module, ptq_value **value,
                              ptq_error *err);

/* Gives the model its graph, from input_ids to logits. The decoder is the source of both. */
ptq_status ptq_decoder_build(const ptq_decoder *decoder, ptq_model *model, ptq_error *err);

/* For a writer: a copy of the model's decoder, with the codes that `graph` has given its modules.
 */
ptq_status ptq_decoder_from_graph(const ptq_model *model, const ptq_graph *graph,
                                  ptq_decoder *decoder, ptq_error *err);

#endif
