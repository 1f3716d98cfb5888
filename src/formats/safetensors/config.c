#include "formats/safetensors/config.h"

#include <math.h>
#include <string.h>

/* What transformers assumes where config.json is silent. 0 follows from the other sizes. */
static const struct defaults {
    const ptq_decoder_family *family;
    const char *class_name;
    size_t key_heads, head_size, context, window;
} families[] = {
    {&ptq_llama, "LlamaForCausalLM", 0, 0, 2048, 0},
    {&ptq_mistral, "MistralForCausalLM", 8, 0, 131072, 4096},
    {&ptq_qwen2, "Qwen2ForCausalLM", 32, 0, 32768, 0},
    {&ptq_qwen3, "Qwen3ForCausalLM", 32, 128, 32768, 0},
};

static ptq_status find_family(const json_t *config, const struct defaults **found, ptq_error *err)
{
    const char *class_name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));

    for (*found = families; *found < families + PTQ_COUNT(families); ++*found)
        if (ptq_json_says(config, "model_type", (*found)->family->model_type) &&
            (!class_name || strcmp(class_name, (*found)->class_name) == 0))
            return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "the architecture %s (model_type '%s') is not supported, only the causal "
                    "language models of Llama, Mistral, Qwen2 and Qwen3; export it to ONNX",
                    class_name ? class_name : "here", ptq_json_get_text(config, "model_type", ""));
}

static ptq_status refuse_option(const char *key, const char *value, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL, "%s %s is not supported; export the model to ONNX", key,
                    value);
}

static ptq_status refuse_options(const json_t *config, ptq_error *err)
{
    const char *activation = ptq_json_get_text(config, "hidden_act", "silu");
    const json_t *kind;
    size_t index;

    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return refuse_option("hidden_act", activation, err);
    if (json_is_true(json_object_get(config, "use_sliding_window")))
        return refuse_option("use_sliding_window", "true", err);
    if (json_is_false(json_object_get(config, "is_causal")))
        return refuse_option("is_causal", "false", err);
    if (json_is_true(json_object_get(config, "rope_interleaved")))
        return refuse_option("rope_interleaved", "true", err);
    json_array_foreach(json_object_get(config, "layer_types"), index,
                       kind) if (json_is_string(kind) &&
                                 strcmp(json_string_value(kind), "full_attention") !=
                                     0) return refuse_option("layer_types", json_string_value(kind),
                                                             err);
    return PTQ_OK;
}

/* A `fallback` of 0 makes the key a must. */
static ptq_status read_size(const json_t *config, const char *key, size_t fallback, size_t *size,
                            ptq_error *err)
{
    const json_t *value = ptq_json_get(config, key);

    *size = value ? ptq_json_count(value) : fallback;
    if (*size && *size <= INT32_MAX)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL, "%s is %s; download the file again", key,
                    value ? "no possible size" : "missing");
}

static ptq_status read_sizes(const json_t *config, const struct defaults *usual, ptq_decoder *d,
                             ptq_error *err)
{
    const bool own_key_heads = usual->key_heads && !json_object_get(config, "num_key_value_heads");

    PTQ_TRY(read_size(config, "num_hidden_layers", 0, &d->blocks, err));
    PTQ_TRY(read_size(config, "hidden_size", 0, &d->width, err));
    PTQ_TRY(read_size(config, "intermediate_size", 0, &d->mlp_width, err));
    PTQ_TRY(read_size(config, "num_attention_heads", 0, &d->heads, err));
    PTQ_TRY(read_size(config, "num_key_value_heads", own_key_heads ? usual->key_heads : d->heads,
                      &d->key_heads, err));
    PTQ_TRY(read_size(config, "head_dim", usual->head_size ? usual->head_size : d->width / d->heads,
                      &d->head_size, err));
    PTQ_TRY(read_size(config, "vocab_size", 0, &d->vocabulary, err));
    PTQ_TRY(read_size(config, "max_position_embeddings", usual->context, &d->context, err));
    if (!usual->window || json_is_null(json_object_get(config, "sliding_window")))
        return PTQ_OK;
    return read_size(config, "sliding_window", usual->window, &d->window, err);
}

/* Llama 3 slows the long waves by `factor`, leaves the short ones, and blends those between. */
static ptq_status read_llama3_rope(const json_t *rope, ptq_decoder *d, ptq_arena *arena,
                                   ptq_error *err)
{
    enum { MOST_PAIRS = 1 << 19 };
    const double factor = ptq_json_get_real(rope, "factor", NAN);
    const double low = ptq_json_get_real(rope, "low_freq_factor", NAN);
    const double high = ptq_json_get_real(rope, "high_freq_factor", NAN);
    const double context =
        ptq_json_get_real(rope, "original_max_position_embeddings", (double)d->context);
    const size_t pairs = d->head_size / 2;
    float *divisors;

    if (!(factor >= 1 && factor < 1e30 && high >= low && context > 0) || pairs > MOST_PAIRS)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "the factors of rope_type llama3 are missing or impossible");
    PTQ_NEW(divisors, arena, pairs, err);
    for (size_t i = 0; i < pairs; i++) {
        const double turns = context / (2 * M_PI * pow(d->rope_base, (double)i / (double)pairs));
        const double kept = fmin(fmax((turns - low) / (high - low), 0), 1);

        divisors[i] = (float)(1 / ((1 - kept) / factor + kept));
    }
    d->rope_divisors = divisors;
    return PTQ_OK;
}

static ptq_status read_rope(const json_t *config, ptq_decoder *d, ptq_arena *arena, ptq_error *err)
{
    const json_t *older = ptq_json_get(config, "rope_scaling");
    const json_t *rope = older ? older : ptq_json_get(config, "rope_parameters");
    const char *type =
        ptq_json_get_text(rope, "rope_type", ptq_json_get_text(rope, "type", "default"));

    d->rope_base =
        ptq_json_get_real(rope, "rope_theta", ptq_json_get_real(config, "rope_theta", 10000));
    d->rope_stretch = 1;
    if (ptq_json_get_real(rope, "partial_rotary_factor", 1) != 1 ||
        ptq_json_get_real(config, "partial_rotary_factor", 1) != 1)
        return refuse_option("partial_rotary_factor", "other than 1", err);
    if (strcmp(type, "llama3") == 0)
        return read_llama3_rope(rope, d, arena, err);
    if (strcmp(type, "linear") == 0)
        d->rope_stretch = ptq_json_get_real(rope, "factor", NAN);
    else if (strcmp(type, "default") != 0)
        return refuse_option("rope_type", type, err);
    return PTQ_OK;
}

ptq_status ptq_config_read_decoder(const json_t *config, ptq_decoder *decoder, ptq_arena *arena,
                                   ptq_error *err)
{
    const struct defaults *usual;

    PTQ_TRY(find_family(config, &usual, err));
    PTQ_TRY(refuse_options(config, err));
    PTQ_TRY(read_sizes(config, usual, decoder, err));
    decoder->family = usual->family;
    decoder->epsilon = ptq_json_get_real(config, "rms_norm_eps", 1e-6);
    decoder->tied = json_is_true(json_object_get(config, "tie_word_embeddings"));
    return read_rope(config, decoder, arena, err);
}

bool ptq_config_has_bias(const json_t *config, const ptq_decoder *decoder, ptq_module_role role)
{
    const bool projects = role == PTQ_QUERY || role == PTQ_KEY || role == PTQ_VALUE;

    if (decoder->family == &ptq_qwen2)
        return projects;
    if (decoder->family != &ptq_mistral && (projects || role == PTQ_ATTENTION_OUT))
        return json_is_true(json_object_get(config, "attention_bias"));
    return decoder->family == &ptq_llama && role >= PTQ_GATE && role <= PTQ_DOWN &&
           json_is_true(json_object_get(config, "mlp_bias"));
}
