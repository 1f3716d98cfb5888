/* A language model, an embedder or a reranker, as hyperparameters and named weights.
 *
 * Checkpoints have no graph. Their readers fill in this record, and one builder makes the graph. */
#ifndef PTQ_FORMATS_DECODER_DECODER_H
#define PTQ_FORMATS_DECODER_DECODER_H

#include "formats/decoder/family.h"
#include "formats/decoder/rope.h"
#include "formats/model.h"
#include "storage/qmatrix.h"

typedef struct ptq_module {
    ptq_module_role role;
    const char *name, *gguf_name; /* without ".weight"; GGUF has one tensor for a block's experts */
    size_t rows, columns;         /* a norm has no columns */
    size_t taps;                  /* in each row of a convolution, which has none either */
    size_t block, expert;
    size_t stacked;      /* experts in this one matrix, where the architecture is unknown; or 0 */
    size_t value_number; /* its place among the matrices that give values */
    /* What the file holds. Float weights have a type, and quantized ones have rows. */
    ptq_tensor weights, bias;
    ptq_qmatrix quantized;
    const char *decoded_from; /* a storage type that holds the float weights exactly, or NULL */
    ptq_dtype written_type;   /* for a writer: what to convert the float weights to */
    bool is_derived; /* from one of the decoder's `carried` tensors, or from the embedding */
} ptq_module;

/* The attribute of a module's node that sets its `written_type`. */
#define PTQ_WRITTEN_TYPE "written_type"

/* Each is 0 where there is none. */
typedef struct ptq_multipliers {
    double embedding;
    double residual;  /* of each branch */
    double attention; /* of the scores, in place of one over the root of the heads' size */
    double logits;    /* divides them */
} ptq_multipliers;

/* The blocks in which a token sees only the last few. */
typedef struct ptq_window_blocks {
    size_t length;        /* of the window; 0 for none */
    const bool *listed;   /* for each block; or else */
    size_t first, period; /* all from `first` on, but for the last of each period */
    bool spares_last;     /* of all blocks, whatever those say */
} ptq_window_blocks;

/* The heads that give keys and values. Those of the queries have the same size. */
typedef struct ptq_key_heads {
    size_t count, size;
} ptq_key_heads;

/* The blocks that keep a state of fixed size, by the gated delta rule, and no keys and values. */
typedef struct ptq_linear_blocks {
    ptq_key_heads keys, values; /* neighbouring heads of values share one of keys; 0 for none */
    size_t taps;                /* of the convolution over tokens that comes first */
    const bool *listed;         /* for each block; or else */
    size_t period;              /* all but the last of each */
    bool has_gguf_columns;      /* their last matrix takes the heads in GGUF's order */
} ptq_linear_blocks;

enum { PTQ_MATRICES_OF_EXPERT = 3 }; /* its gate, up and down are neighbours in the list */

typedef struct ptq_experts {
    size_t count, used;  /* in a block, and by each token; 0 for none */
    size_t shared_width; /* of the MLP beside them */
    bool normalized;     /* the shares of those that are used add up to 1 */
} ptq_experts;

/* How a text's tokens become one result. The numbers are GGUF's. */
typedef enum ptq_pooling_type {
    PTQ_POOLS_NOTHING, /* a language model */
    PTQ_POOLS_MEAN,
    PTQ_POOLS_FIRST,
    PTQ_POOLS_LAST,
    PTQ_POOLS_TO_RANK, /* an encoder's first token or a decoder's last goes to the classifier */
} ptq_pooling_type;

typedef struct ptq_pooling {
    ptq_pooling_type type;
    bool normalizes; /* its embeddings, to length 1 */
    bool has_pooler;
    size_t labels; /* a decoder has two, and its score is the first's logit less the second's */
    const char **label_names; /* from a folder */
    const char *folder;       /* of the settings that sentence-transformers has for it, or NULL */
} ptq_pooling;

typedef struct ptq_decoder {
    const ptq_decoder_family *family;
    size_t blocks, width, mlp_width, heads, key_heads, head_size, vocabulary, context;
    size_t value_count; /* of the matrices that give values */
    size_t rotated;     /* of each head's elements */
    ptq_rope rope, local_rope;
    ptq_window_blocks window;
    ptq_key_heads
        local_heads;      /* of the blocks with a window, which turn all their elements; or 0 */
    bool keys_are_values; /* in the blocks without a window, before their norms */
    /* So many at the end take the keys and values of the last other one with the same window. */
    size_t borrowing_blocks;
    bool borrowers_are_wide; /* their MLP has twice the width */
    size_t block_input_width;
    ptq_linear_blocks linear;
    ptq_experts experts;
    ptq_pooling pooling;
    size_t segments;
    size_t skipped_positions; /* at the start of the folder's table, before the context */
    ptq_activation activation;
    double epsilon;
    ptq_multipliers multipliers;
    double score_cap, logit_cap; /* the bounds that a tanh keeps them within, or 0 */
    bool parallel;               /* both branches of a block read its input */
    bool as_in_gguf;             /* its rows are in GGUF's order, and its norms need no added one */
    bool tied;                   /* the head has the embedding's weights */
    bool cannot_run;             /* it has only matrices, and the sizes that a mix goes by */
    PTQ_LIST(ptq_module) modules;
    /* A folder's tensors that are no module's, and are written back as they are. */
    PTQ_LIST(const struct ptq_named_tensor *) carried;
} ptq_decoder;

/* Checks the hyperparameters, and lists the modules that they call for, in execution order. No
 * block can do without tensors, so `tensor_count` bounds the work. */
ptq_status ptq_decoder_list_modules(ptq_decoder *decoder, size_t tensor_count, ptq_arena *arena,
                                    ptq_error *err);

static inline bool ptq_decoder_embeds(const ptq_decoder *decoder)
{
    return decoder->pooling.type && decoder->pooling.type != PTQ_POOLS_TO_RANK;
}

/* Whether its graph has a second input, token_type_ids. */
static inline bool ptq_decoder_takes_segments(const ptq_decoder *decoder)
{
    return decoder->pooling.type == PTQ_POOLS_TO_RANK && decoder->segments > 1;
}

/* The whole of a name within the model. transformers loads an embedder without the prefix. NULL
 * when memory runs out. */
const char *ptq_decoder_full_name(const ptq_decoder *decoder, const char *name, ptq_arena *arena);

/* Of its float weights. */
ptq_shape ptq_module_shape(const ptq_module *module);

/* 0 where it sees all the tokens before. */
size_t ptq_block_window(const ptq_decoder *decoder, size_t block);

bool ptq_block_is_linear(const ptq_decoder *decoder, size_t block);

ptq_key_heads ptq_block_heads(const ptq_decoder *decoder, size_t block);

static inline bool ptq_block_borrows(const ptq_decoder *decoder, size_t block)
{
    return block + decoder->borrowing_blocks >= decoder->blocks;
}

/* Of the MLP that all its tokens take. */
size_t ptq_block_mlp_width(const ptq_decoder *decoder, size_t block);

/* Whether it is a matrix that gives queries, keys or values. */
bool ptq_module_feeds_attention(const ptq_module *module);

bool ptq_module_is_expert(const ptq_decoder *decoder, const ptq_module *module);

/* Of GGUF's tensor for a part of the module with that shape: one more axis for experts. */
ptq_shape ptq_module_gguf_shape(const ptq_decoder *decoder, const ptq_module *module,
                                ptq_shape own);

/* Whether it is a norm that multiplies by one more than the weights that it holds. */
bool ptq_module_lacks_one(const ptq_decoder *decoder, const ptq_module *module);

/* An element of a vector, as the graph computes with it and GGUF has it. */
float ptq_module_element(const ptq_decoder *decoder, const ptq_module *module, size_t index);

/* Of the tensor that a checkpoint's folder has for its float weights, and of GGUF's. */
const char *ptq_module_suffix(const ptq_module *module);
const char *ptq_module_gguf_suffix(const ptq_module *module);

/* The value of a module's matrix: a constant, unless it is quantized. */
ptq_status ptq_decoder_matrix(ptq_graph *graph, const ptq_module *module, ptq_value **value,
                              ptq_error *err);

/* Gives the model its graph, from input_ids to logits or embeddings. The decoder is the source of
 * both. */
ptq_status ptq_decoder_build(const ptq_decoder *decoder, ptq_model *model, ptq_error *err);

/* For a writer: a copy of the model's decoder, with the codes that `graph` has given its modules.
 */
ptq_status ptq_decoder_from_graph(const ptq_model *model, const ptq_graph *graph,
                                  ptq_decoder *decoder, ptq_error *err);

#endif
