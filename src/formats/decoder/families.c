#include "formats/decoder/family.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define HAS(role) (UINT64_C(1) << PTQ_##role)
#define SETTINGS(...)                 \
    .settings = (const ptq_setting[]) \
    {                                 \
        __VA_ARGS__,                  \
        {                             \
            0                         \
        }                             \
    }

#define THREE_PROJECTIONS (HAS(QUERY) | HAS(KEY) | HAS(VALUE))
#define ATTENTION (THREE_PROJECTIONS | HAS(ATTENTION_OUT))
#define MLP (HAS(GATE) | HAS(UP) | HAS(DOWN))
#define ENDS (HAS(EMBEDDING) | HAS(FINAL_NORM) | HAS(HEAD))
#define NORMS (HAS(ATTENTION_NORM) | HAS(MLP_NORM))
#define HEAD_NORMS (HAS(QUERY_NORM) | HAS(KEY_NORM))
#define POST_NORMS (HAS(ATTENTION_POST_NORM) | HAS(MLP_POST_NORM))
#define LLAMA (ENDS | NORMS | ATTENTION | MLP)
#define GPT_LAYERS (HAS(QKV) | HAS(ATTENTION_OUT) | HAS(UP) | HAS(DOWN))
#define BERT_LAYERS (ATTENTION | HAS(UP) | HAS(DOWN) | HAS(POOLER) | HAS(CLASSIFIER))
#define BERT_TABLES (HAS(EMBEDDING) | HAS(POSITIONS) | HAS(SEGMENTS))
#define SHARED_MLP (HAS(SHARED_GATE) | HAS(SHARED_UP) | HAS(SHARED_DOWN))
#define LINEAR_ATTENTION                                                               \
    (HAS(LINEAR_QKV) | HAS(LINEAR_GATE) | HAS(LINEAR_STRENGTH) | HAS(LINEAR_STEP) |    \
     HAS(LINEAR_CONV) | HAS(LINEAR_STEP_BIAS) | HAS(LINEAR_DECAY) | HAS(LINEAR_NORM) | \
     HAS(LINEAR_OUT))
#define BLOCK_INPUTS                                                                               \
    (HAS(BLOCK_EMBEDDING) | HAS(BLOCK_PROJECTION) | HAS(BLOCK_PROJECTION_NORM) | HAS(INPUT_GATE) | \
     HAS(INPUT_OUT) | HAS(INPUT_POST_NORM))

/* clang-format off */
#define KEY(key, value) {key, .fallback = (value)}
#define RENAMED(key, own, value) {key, value, .own_key = (own)}
#define FIXED(key, value) {key, value, .is_fixed = true}
#define CONTEXT(tokens) KEY("max_position_embeddings", tokens)
#define QWEN_WINDOW KEY("use_sliding_window", 0), KEY("sliding_window", 4096)
#define QWEN_3_5_SETTINGS CONTEXT(32768), KEY("vocab_size", 248320), KEY("head_dim", 256), \
    KEY("num_attention_heads", 16), KEY("partial_rotary_factor", 0.25), \
    KEY("full_attention_interval", 4), KEY("linear_conv_kernel_dim", 4), \
    KEY("linear_key_head_dim", 128), KEY("linear_value_head_dim", 128), \
    KEY("linear_num_key_heads", 16), KEY("linear_num_value_heads", 32)
#define QWEN_3_5(name) .optional_biases = ATTENTION, .norms_add_one = true, \
    .gates_attention = true, \
    .gguf = {name, .has_rope_sections = true, .lacks_biases = true, \
             .names = {[PTQ_MLP_NORM] = "post_attention_norm", \
                       [PTQ_SHARED_GATE] = "ffn_gate_shexp", [PTQ_SHARED_UP] = "ffn_up_shexp", \
                       [PTQ_SHARED_DOWN] = "ffn_down_shexp"}}
#define GRANITE_MULTIPLIERS KEY("embedding_multiplier", 1), KEY("residual_multiplier", 1), \
    KEY("attention_multiplier", 1), KEY("logits_scaling", 1)
#define GEMMA_SETTINGS KEY("num_hidden_layers", 26), KEY("hidden_size", 2304), \
    KEY("intermediate_size", 9216), KEY("num_attention_heads", 8), KEY("num_key_value_heads", 4), \
    KEY("head_dim", 256), KEY("query_pre_attn_scalar", 256), KEY("sliding_window", 4096), \
    KEY("tie_word_embeddings", 1), FIXED("use_bidirectional_attention", 0)
#define GEMMA .activation_key = "hidden_activation", .activation = PTQ_GELU_TANH, \
    .optional_biases = ATTENTION, .norms_add_one = true, .scales_embedding = true, \
    .names[PTQ_MLP_NORM] = "pre_feedforward_layernorm"
#define GEMMA_4_SETTINGS KEY("num_hidden_layers", 30), KEY("hidden_size", 2304), \
    KEY("num_attention_heads", 8), KEY("num_key_value_heads", 4), KEY("head_dim", 256), \
    KEY("global_head_dim", 512), KEY("vocab_size", 262144), KEY("tie_word_embeddings", 1), \
    KEY("final_logit_softcapping", NAN), KEY("rope_theta", 1e6), \
    KEY("rope_local_base_freq", 1e4), KEY("num_kv_shared_layers", 0)
#define GEMMA_4_ROLES (LLAMA | POST_NORMS | HEAD_NORMS | HAS(BLOCK_SCALE))
#define GEMMA_4 .activation_key = "hidden_activation", .activation = PTQ_GELU_TANH, \
    .optional_biases = ATTENTION, .scales_embedding = true, .normalizes_values = true, \
    .has_unscaled_scores = true, .has_local_rope = true, .window_period = 6, \
    .ends_without_window = true, .names[PTQ_MLP_NORM] = "pre_feedforward_layernorm", \
    .gguf = {"gemma4", .has_windows = true, .lists_blocks = true, .has_rope_divisors = true, \
             .has_local_base = true, .lacks_biases = true, .merges_pieces = true}
#define OLMO .roles = ENDS | ATTENTION | HEAD_NORMS | POST_NORMS | MLP, \
    .optional_biases = ATTENTION, .normalizes_across_heads = true, .window_period = 4, \
    .has_local_rope = true, \
    .gguf = {"olmo2", .has_windows = true, .lacks_biases = true, .lacks_head_size = true, \
             .never_ties = true}
#define EXPERTS .names[PTQ_GATE] = "mlp.experts.*.gate_proj", \
    .names[PTQ_UP] = "mlp.experts.*.up_proj", .names[PTQ_DOWN] = "mlp.experts.*.down_proj"
#define BERT(pooler, classifier) \
    SETTINGS(CONTEXT(512), KEY("num_hidden_layers", 12), KEY("hidden_size", 768), \
             KEY("intermediate_size", 3072), KEY("num_attention_heads", 12), \
             KEY("vocab_size", 30522), RENAMED("rms_norm_eps", "layer_norm_eps", 1e-12), \
             KEY("type_vocab_size", 2), FIXED("is_decoder", 0)), \
    .activation = PTQ_GELU, .roles = BERT_TABLES | HAS(EMBEDDING_NORM) | BERT_LAYERS | POST_NORMS, \
    .biases = BERT_LAYERS, .blocks = "encoder.layer", .has_layer_norms = true, .is_encoder = true, \
    .names = {[PTQ_EMBEDDING] = "embeddings.word_embeddings", \
              [PTQ_POSITIONS] = "embeddings.position_embeddings", \
              [PTQ_QUERY] = "attention.self.query", [PTQ_KEY] = "attention.self.key", \
              [PTQ_VALUE] = "attention.self.value", [PTQ_ATTENTION_OUT] = "attention.output.dense", \
              [PTQ_ATTENTION_POST_NORM] = "attention.output.LayerNorm", \
              [PTQ_UP] = "intermediate.dense", [PTQ_DOWN] = "output.dense", \
              [PTQ_MLP_POST_NORM] = "output.LayerNorm", [PTQ_POOLER] = (pooler), \
              [PTQ_CLASSIFIER] = (classifier)}, \
    .gguf = {"bert", .names = {[PTQ_ATTENTION_POST_NORM] = "attn_output_norm", \
                               [PTQ_MLP_POST_NORM] = "layer_output_norm"}}
#define ROBERTA BERT("classifier.dense", "classifier.out_proj"), .prefix = "roberta", \
    .skips_positions = true
#define AS_LLAMA(name) .gguf = {name, .interleaves = true, .has_rope_divisors = true}

/* A GGUF file is read as the first family with its architecture, and with experts if it has any. */
const ptq_decoder_family ptq_decoder_families[] = {
    {"llama", "LlamaForCausalLM",
     SETTINGS(CONTEXT(2048), KEY("num_hidden_layers", 32), KEY("hidden_size", 4096),
              KEY("intermediate_size", 11008), KEY("num_attention_heads", 32),
              KEY("vocab_size", 32000)),
     .roles = LLAMA, .optional_biases = ATTENTION | MLP, AS_LLAMA("llama")},

    {"mistral", "MistralForCausalLM",
     SETTINGS(CONTEXT(131072), KEY("num_hidden_layers", 32), KEY("hidden_size", 4096),
              KEY("intermediate_size", 14336), KEY("num_attention_heads", 32),
              KEY("num_key_value_heads", 8), KEY("sliding_window", 4096)),
     .roles = LLAMA, AS_LLAMA("llama")},

    {"mixtral", "MixtralForCausalLM",
     SETTINGS(CONTEXT(131072), KEY("num_key_value_heads", 8), KEY("sliding_window", NAN),
              KEY("rms_norm_eps", 1e-5), KEY("rope_theta", 1e6), KEY("num_local_experts", 8),
              KEY("num_experts_per_tok", 2)),
     .roles = LLAMA | HAS(ROUTER),
     .names = {[PTQ_ROUTER] = "block_sparse_moe.gate", [PTQ_GATE] = "block_sparse_moe.experts.*.w1",
               [PTQ_UP] = "block_sparse_moe.experts.*.w3",
               [PTQ_DOWN] = "block_sparse_moe.experts.*.w2"},
     AS_LLAMA("llama")},

    {"qwen2", "Qwen2ForCausalLM",
     SETTINGS(CONTEXT(32768), KEY("num_key_value_heads", 32), QWEN_WINDOW,
              KEY("max_window_layers", 28)),
     .roles = LLAMA, .biases = THREE_PROJECTIONS, .gguf = {"qwen2", .lacks_head_size = true}},

    {"qwen3", "Qwen3ForCausalLM",
     SETTINGS(CONTEXT(32768), KEY("num_key_value_heads", 32), KEY("head_dim", 128), QWEN_WINDOW,
              KEY("max_window_layers", 28)),
     .roles = LLAMA | HEAD_NORMS | HAS(CLASSIFIER), .optional_biases = ATTENTION,
     .rerank_prompt = {
         "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query "
         "and the Instruct provided. Note that the answer can only be \"yes\" or \"no\"."
         "<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant "
         "passages that answer the query\n<Query>: ", "\n<Document>: ",
         "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"},
     .gguf = {"qwen3", .lacks_biases = true}},

    {"qwen3_moe", "Qwen3MoeForCausalLM",
     SETTINGS(CONTEXT(32768), KEY("num_key_value_heads", 4), QWEN_WINDOW,
              RENAMED("intermediate_size", "moe_intermediate_size", 768),
              RENAMED("num_local_experts", "num_experts", 128), KEY("num_experts_per_tok", 8),
              KEY("norm_topk_prob", 0), FIXED("decoder_sparse_step", 1),
              FIXED("mlp_only_layers", 0)),
     .roles = LLAMA | HEAD_NORMS | HAS(ROUTER), .optional_biases = ATTENTION,
     EXPERTS, .gguf = {"qwen3moe", .lacks_biases = true}},

    {"qwen3_5_text", "Qwen3_5ForCausalLM",
     SETTINGS(QWEN_3_5_SETTINGS, KEY("num_hidden_layers", 32), KEY("hidden_size", 4096),
              KEY("intermediate_size", 12288), KEY("num_key_value_heads", 4)),
     .roles = LLAMA | HEAD_NORMS | LINEAR_ATTENTION, QWEN_3_5("qwen35")},

    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM",
     SETTINGS(QWEN_3_5_SETTINGS, KEY("num_hidden_layers", 40), KEY("hidden_size", 2048),
              RENAMED("intermediate_size", "moe_intermediate_size", 512),
              RENAMED("shared_intermediate_size", "shared_expert_intermediate_size", 512),
              KEY("num_key_value_heads", 2), RENAMED("num_local_experts", "num_experts", 256),
              KEY("num_experts_per_tok", 8)),
     .roles = LLAMA | HEAD_NORMS | LINEAR_ATTENTION | SHARED_MLP | HAS(SHARED_ROUTER) | HAS(ROUTER),
     EXPERTS, .names[PTQ_SHARED_GATE] = "mlp.shared_expert.gate_proj",
     .names[PTQ_SHARED_UP] = "mlp.shared_expert.up_proj",
     .names[PTQ_SHARED_DOWN] = "mlp.shared_expert.down_proj",
     .joined = {"mlp.experts.gate_up_proj", "mlp.experts.down_proj", .is_optional = true},
     QWEN_3_5("qwen35moe")},

    {"granite", "GraniteForCausalLM", SETTINGS(CONTEXT(2048), GRANITE_MULTIPLIERS),
     .roles = LLAMA, .optional_biases = ATTENTION | MLP, AS_LLAMA("granite")},

    {"granitemoe", "GraniteMoeForCausalLM",
     SETTINGS(CONTEXT(2048), GRANITE_MULTIPLIERS, KEY("num_local_experts", 8),
              KEY("num_experts_per_tok", 2)),
     .roles = LLAMA | HAS(ROUTER), .optional_biases = ATTENTION,
     .names[PTQ_ROUTER] = "block_sparse_moe.router.layer", EXPERTS,
     .joined = {.gate_up = "block_sparse_moe.input_linear.weight",
                "block_sparse_moe.output_linear.weight"},
     AS_LLAMA("granitemoe")},

    {"granitemoehybrid", "GraniteMoeHybridForCausalLM",
     SETTINGS(CONTEXT(2048), GRANITE_MULTIPLIERS,
              RENAMED("intermediate_size", "shared_intermediate_size", 1024)),
     .roles = LLAMA, .optional_biases = ATTENTION, .is_hybrid = true,
     .joined = {.gate_up = "shared_mlp.input_linear.weight", "shared_mlp.output_linear.weight"},
     AS_LLAMA("granite")},

    {"gemma2", "Gemma2ForCausalLM",
     SETTINGS(CONTEXT(8192), GEMMA_SETTINGS, KEY("vocab_size", 256000),
              KEY("attn_logit_softcapping", 50), KEY("final_logit_softcapping", 30)),
     GEMMA, .roles = LLAMA | POST_NORMS, .window_period = 2,
     .gguf = {"gemma2", .has_windows = true, .lacks_biases = true, .always_ties = true,
              .blocks_that_scale_by_width = 46}},

    {"gemma3_text", "Gemma3ForCausalLM",
     SETTINGS(CONTEXT(131072), GEMMA_SETTINGS, KEY("vocab_size", 262208),
              KEY("final_logit_softcapping", NAN), KEY("sliding_window_pattern", 6),
              KEY("rope_theta", 1e6),
              KEY("rope_local_base_freq", 1e4)),
     GEMMA, .roles = LLAMA | POST_NORMS | HEAD_NORMS, .window_period = 6, .has_local_rope = true,
     .gguf = {"gemma3", .has_windows = true, .has_local_base = true, .lacks_biases = true,
              .blocks_that_scale_by_width = 62}},

    {"gemma4_text", "Gemma4ForCausalLM",
     SETTINGS(CONTEXT(131072), GEMMA_4_SETTINGS, KEY("sliding_window", 512),
              KEY("intermediate_size", 9216), KEY("hidden_size_per_layer_input", 256),
              KEY("enable_moe_block", 0)),
     GEMMA_4, .roles = GEMMA_4_ROLES | BLOCK_INPUTS},

    {"gemma4_text", "Gemma4ForCausalLM",
     SETTINGS(CONTEXT(131072), GEMMA_4_SETTINGS, KEY("sliding_window", 512),
              RENAMED("intermediate_size", "moe_intermediate_size", NAN),
              RENAMED("shared_intermediate_size", "intermediate_size", 9216),
              KEY("hidden_size_per_layer_input", 256), KEY("enable_moe_block", 0),
              RENAMED("num_local_experts", "num_experts", NAN),
              RENAMED("num_experts_per_tok", "top_k_experts", NAN)),
     GEMMA_4,
     .roles = GEMMA_4_ROLES | BLOCK_INPUTS | SHARED_MLP | HAS(SHARED_POST_NORM) | HAS(ROUTER) |
              HAS(ROUTER_GAIN) | HAS(EXPERTS_GAIN) | HAS(EXPERT_SCALES) | HAS(EXPERTS_POST_NORM),
     .names[PTQ_ROUTER] = "router.proj", .names[PTQ_GATE] = "experts.*.gate_proj",
     .names[PTQ_UP] = "experts.*.up_proj", .names[PTQ_DOWN] = "experts.*.down_proj",
     .joined = {.gate_up = "experts.gate_up_proj", "experts.down_proj"}},

    {"gemma4_unified_text", "Gemma4UnifiedForCausalLM",
     SETTINGS(CONTEXT(262144), GEMMA_4_SETTINGS, KEY("sliding_window", 1024),
              KEY("intermediate_size", 9216)),
     GEMMA_4, .roles = GEMMA_4_ROLES, .written_type = "gemma4_text"},

    {"phi3", "Phi3ForCausalLM",
     SETTINGS(CONTEXT(4096), KEY("original_max_position_embeddings", 4096),
              KEY("sliding_window", NAN),
              KEY("rms_norm_eps", 1e-5), KEY("partial_rotary_factor", 1)),
     .roles = ENDS | NORMS | HAS(QKV) | HAS(ATTENTION_OUT) | HAS(GATE_UP) | HAS(DOWN),
     .gguf = {"phi3", .has_long_rope = true, .lacks_head_size = true}},

    {"olmo2", "Olmo2ForCausalLM", SETTINGS(CONTEXT(2048), KEY("rms_norm_eps", 1e-5)), OLMO},

    {"olmo3", "Olmo3ForCausalLM",
     SETTINGS(CONTEXT(2048), KEY("rms_norm_eps", 1e-5), KEY("sliding_window", 4096),
              KEY("rope_theta", 5e5),
              KEY("rope_local_base_freq", 5e5)),
     OLMO},

    {"gpt_oss", "GptOssForCausalLM",
     SETTINGS(CONTEXT(131072), KEY("num_key_value_heads", 8), KEY("head_dim", 64),
              KEY("sliding_window", 128), KEY("rms_norm_eps", 1e-5), KEY("rope_theta", 150000),
              FIXED("attention_bias", 1), KEY("num_local_experts", 128),
              KEY("num_experts_per_tok", 4), FIXED("swiglu_alpha", 1.702),
              FIXED("swiglu_limit", 7), KEY("rope_parameters", NAN)),
     .roles = LLAMA | HAS(SINKS) | HAS(ROUTER), .biases = ATTENTION | HAS(ROUTER) | MLP,
     .names[PTQ_ROUTER] = "mlp.router", EXPERTS,
     .joined = {"mlp.experts.gate_up_proj", "mlp.experts.down_proj", .alternates = true},
     .window_period = 2,
     .gguf = {"gpt-oss", .has_windows = true, .never_ties = true,
              .names[PTQ_MLP_NORM] = "post_attention_norm"}},

    {"gpt2", "GPT2LMHeadModel",
     SETTINGS(RENAMED("max_position_embeddings", "n_positions", 1024),
              RENAMED("num_hidden_layers", "n_layer", 12),
              RENAMED("hidden_size", "n_embd", 768), RENAMED("intermediate_size", "n_inner", NAN),
              RENAMED("num_attention_heads", "n_head", 12),
              RENAMED("rms_norm_eps", "layer_norm_epsilon", 1e-5),
              KEY("tie_word_embeddings", 1), FIXED("scale_attn_weights", 1),
              FIXED("scale_attn_by_inverse_layer_idx", 0)),
     .activation_key = "activation_function", .activation = PTQ_GELU_TANH,
     .roles = ENDS | NORMS | GPT_LAYERS | HAS(POSITIONS), .biases = GPT_LAYERS,
     .prefix = "transformer", .blocks = "h",
     .names = {[PTQ_EMBEDDING] = "wte", [PTQ_POSITIONS] = "wpe", [PTQ_ATTENTION_NORM] = "ln_1",
               [PTQ_QKV] = "attn.c_attn", [PTQ_ATTENTION_OUT] = "attn.c_proj",
               [PTQ_MLP_NORM] = "ln_2", [PTQ_UP] = "mlp.c_fc", [PTQ_DOWN] = "mlp.c_proj",
               [PTQ_FINAL_NORM] = "ln_f"},
     .stores_transposes = true, .has_layer_norms = true, .gguf.architecture = "gpt2"},

    {"gpt_neox", "GPTNeoXForCausalLM",
     SETTINGS(CONTEXT(2048), RENAMED("rms_norm_eps", "layer_norm_eps", 1e-5),
              RENAMED("rope_theta", "rotary_emb_base", 1e4),
              RENAMED("partial_rotary_factor", "rotary_pct", 0.25),
              KEY("use_parallel_residual", 1), FIXED("attention_bias", 1)),
     .activation = PTQ_GELU, .roles = ENDS | NORMS | GPT_LAYERS, .biases = GPT_LAYERS,
     .prefix = "gpt_neox",
     .names = {[PTQ_EMBEDDING] = "embed_in", [PTQ_QKV] = "attention.query_key_value",
               [PTQ_ATTENTION_OUT] = "attention.dense", [PTQ_UP] = "mlp.dense_h_to_4h",
               [PTQ_DOWN] = "mlp.dense_4h_to_h", [PTQ_FINAL_NORM] = "final_layer_norm",
               [PTQ_HEAD] = "embed_out"},
     .qkv_by_head = true, .has_layer_norms = true, .gguf = {"gptneox", .never_ties = true}},

    {"bert", "BertModel", BERT("pooler.dense", "classifier"), .prefix = "bert"},
    {"xlm-roberta", "XLMRobertaModel", ROBERTA},
    {"roberta", "RobertaModel", ROBERTA},
    {0},
};
/* clang-format on */

const ptq_setting *ptq_family_setting(const ptq_decoder_family *family, const char *key)
{
    for (const ptq_setting *setting = family->settings; setting && setting->key; setting++)
        if (strcmp(setting->key, key) == 0)
            return setting;
    return NULL;
}

static const char *name_of(const ptq_decoder_family *family, bool in_gguf)
{
    return in_gguf ? family->gguf.architecture : family->model_type;
}

const char *ptq_decoder_family_names(bool in_gguf, char (*text)[512])
{
    int length = 0;

    for (const ptq_decoder_family *f = ptq_decoder_families; f->model_type && length < 480; f++) {
        const ptq_decoder_family *first = ptq_decoder_families;

        while (strcmp(name_of(first, in_gguf), name_of(f, in_gguf)) != 0)
            first++;
        if (first == f)
            length += snprintf(*text + length, sizeof *text - (size_t)length, ", %s",
                               name_of(f, in_gguf));
    }
    return *text + strlen(", ");
}
