/* The description of a language model's architecture. families.c has one for each. */
#ifndef PTQ_FORMATS_DECODER_FAMILY_H
#define PTQ_FORMATS_DECODER_FAMILY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In execution order. A set of them has a bit for each. */
typedef enum ptq_module_role {
    PTQ_EMBEDDING,
    PTQ_POSITIONS, /* learned, in place of rotary ones */
    PTQ_SEGMENTS,  /* a row for each text of a pair */
    PTQ_EMBEDDING_NORM,
    PTQ_BLOCK_EMBEDDING,  /* each block has an input of its own: a part of this table's row, */
    PTQ_BLOCK_PROJECTION, /* and of this product with the token's embedding */
    PTQ_BLOCK_PROJECTION_NORM,
    PTQ_ATTENTION_NORM, /* from here, in each block */
    PTQ_QKV,            /* the next three in one matrix */
    PTQ_QUERY,
    PTQ_KEY,
    PTQ_VALUE,
    PTQ_QUERY_NORM,
    PTQ_KEY_NORM,
    PTQ_SINKS,
    PTQ_ATTENTION_OUT,
    PTQ_LINEAR_QKV, /* from here, linear attention, which some blocks have in place of the above */
    PTQ_LINEAR_GATE,
    PTQ_LINEAR_STRENGTH, /* of each token's update to a head's state */
    PTQ_LINEAR_STEP,     /* its time, over which the state decays */
    PTQ_LINEAR_CONV,
    PTQ_LINEAR_STEP_BIAS,
    PTQ_LINEAR_DECAY, /* each head's rate */
    PTQ_LINEAR_NORM,
    PTQ_LINEAR_OUT,
    PTQ_ATTENTION_POST_NORM,
    PTQ_MLP_NORM,
    PTQ_SHARED_GATE, /* of an MLP beside the experts, which every token takes */
    PTQ_SHARED_UP,
    PTQ_SHARED_DOWN,
    PTQ_SHARED_ROUTER, /* gives its share */
    PTQ_SHARED_POST_NORM,
    PTQ_ROUTER_GAIN, /* with it, the router and the experts have a norm of their own */
    PTQ_EXPERTS_GAIN,
    PTQ_EXPERT_SCALES, /* a factor for each one's result */
    PTQ_ROUTER,        /* with it, each expert has a gate, an up and a down */
    PTQ_GATE_UP,       /* the next two in one matrix */
    PTQ_GATE,
    PTQ_UP,
    PTQ_DOWN,
    PTQ_EXPERTS_POST_NORM,
    PTQ_MLP_POST_NORM,
    PTQ_INPUT_GATE, /* a third branch, for the block's own input */
    PTQ_INPUT_OUT,
    PTQ_INPUT_POST_NORM,
    PTQ_BLOCK_SCALE, /* one factor for all that the block gives */
    PTQ_FINAL_NORM,  /* from here, once again */
    PTQ_HEAD,
    PTQ_POOLER, /* with a tanh after it */
    PTQ_CLASSIFIER,
    PTQ_ROLE_COUNT,
} ptq_module_role;

typedef enum ptq_activation { PTQ_SILU, PTQ_GELU_TANH, PTQ_GELU } ptq_activation;

/* A key of config.json, with the number that transformers assumes without it. Truth is 1. */
typedef struct ptq_setting {
    const char *key;
    double fallback;
    const char *own_key; /* where the family has another name for it */
    bool is_fixed;       /* any other value is refused */
} ptq_setting;

/* Where a file has gate and up in one tensor, and all the experts of a block too. */
typedef struct ptq_joined_mlp {
    const char *gate_up, *down; /* whole names within the block */
    bool alternates;            /* row by row, where otherwise the gate's come first */
    bool is_optional;           /* a file may also have them apart, as modules */
} ptq_joined_mlp;

/* What llama.cpp has built in for an architecture, or lacks. */
typedef struct ptq_gguf_architecture {
    const char *architecture;
    bool interleaves;  /* the two halves of each query and key head alternate */
    bool has_windows;  /* in the blocks that `window_period` gives */
    bool lists_blocks; /* its keys give each block's window and sizes */
    bool has_rope_divisors, has_long_rope;
    bool has_rope_sections; /* for an image's axes, which are all alike for text */
    bool has_local_base;    /* for a local rope, which then shares YaRN's magnitude */
    bool lacks_biases, lacks_head_size;
    bool always_ties, never_ties; /* its head */
    /* A model of so many blocks scales its scores by the width's share of a head, not its size. */
    size_t blocks_that_scale_by_width;
    bool merges_pieces; /* its tokenizer goes by a list of merges, and not by scores */
    const char *names[PTQ_ROLE_COUNT]; /* that are not the usual ones */
} ptq_gguf_architecture;

typedef struct ptq_decoder_family {
    const char *model_type, *class_name; /* in config.json */
    const char *written_type; /* of a wider family, where vLLM has the text model only as that */
    /* Beyond the sizes that all have, only these keys count. Ends with a zeroed one. */
    const ptq_setting *settings;
    const char *activation_key; /* other than hidden_act */
    ptq_activation activation;

    uint64_t roles;           /* with a classifier, it may be an embedder or a reranker */
    uint64_t biases;          /* that it always has */
    uint64_t optional_biases; /* that attention_bias and mlp_bias turn on */
    /* Where they are not Llama's: the model's prefix, what a block's number follows, and the names
     * after that number. A * stands for an expert's number. */
    const char *prefix, *blocks;
    const char *names[PTQ_ROLE_COUNT];
    ptq_joined_mlp joined;
    bool stores_transposes; /* of its blocks' matrices */
    bool qkv_by_head;       /* the file has each head's query, key and value together */

    bool has_layer_norms;         /* which subtract the mean, and have a bias */
    bool norms_add_one;           /* to their weights */
    bool normalizes_across_heads; /* its queries and keys */
    bool normalizes_values;       /* each head's, without a gain */
    bool has_unscaled_scores;
    bool gates_attention;     /* each head's queries are followed by a gate for its result */
    bool ends_without_window; /* whatever its config says of the last block */
    bool scales_embedding;    /* by the root of the width */
    bool has_local_rope;      /* the blocks with a window have a base of their own, unscaled */
    bool is_hybrid;           /* it may have recurrent layers, and only a model with none is read */
    bool is_encoder; /* each token sees all, and the norms after the branches take their sums */
    bool skips_positions; /* up to the number of the padding token */
    /* What a causal reranker is asked: before the query, before the document, and after it. */
    const char *rerank_prompt[3];
    size_t window_period; /* of so many blocks, the last sees all tokens */

    ptq_gguf_architecture gguf;
} ptq_decoder_family;

extern const ptq_decoder_family ptq_decoder_families[]; /* ends with a zeroed one */

static inline bool ptq_family_has(const ptq_decoder_family *family, ptq_module_role role)
{
    return family->roles >> role & 1;
}

static inline bool ptq_role_is_in_block(ptq_module_role role)
{
    return role >= PTQ_ATTENTION_NORM && role < PTQ_FINAL_NORM;
}

static inline bool ptq_role_is_linear(ptq_module_role role)
{
    return role >= PTQ_LINEAR_QKV && role <= PTQ_LINEAR_OUT;
}

static inline bool ptq_role_is_table(ptq_module_role role)
{
    return role <= PTQ_SEGMENTS || role == PTQ_BLOCK_EMBEDDING;
}

/* Small matrices that the runtimes have as floats, or that see too few rows to be fitted. */
static inline bool ptq_role_stays_float(ptq_module_role role)
{
    return role == PTQ_POSITIONS || role == PTQ_SEGMENTS || role == PTQ_BLOCK_PROJECTION ||
           role == PTQ_ROUTER || role == PTQ_SHARED_ROUTER || role > PTQ_HEAD;
}

const char *ptq_family_prefix(const ptq_decoder_family *family);

/* Whether transformers has such a name beside the model's prefix, and not under it. */
bool ptq_name_is_of_a_head(const ptq_decoder_family *family, const char *name);

/* Its name for that module, without the prefix and the block. */
const char *ptq_family_name(const ptq_decoder_family *family, ptq_module_role role);

/* NULL for a key that it does not list. */
const ptq_setting *ptq_family_setting(const ptq_decoder_family *family, const char *key);

/* Their model types or their architectures, as "llama, qwen2", for messages. */
const char *ptq_decoder_family_names(bool in_gguf, char (*text)[512]);

#endif
