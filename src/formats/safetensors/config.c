#include "formats/safetensors/config.h"

#include <math.h>
#include <string.h>
#include <strings.h>

/* The first Llama checkpoints spell their class LLaMAForCausalLM. */
static ptq_status find_family(const json_t *config, ptq_decoder *d, ptq_error *err)
{
    const char *class_name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));

    for (d->family = ptq_decoder_families; d->family->model_type; d->family++)
        if (ptq_json_says(config, "model_type", d->family->model_type) &&
            (!class_name || strcasecmp(class_name, d->family->class_name) == 0))
            return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "the architecture %s (model_type '%s') is not supported, only the causal "
                    "language models of the types %s; export it to ONNX",
                    class_name ? class_name : "here", ptq_json_get_text(config, "model_type", ""),
                    ptq_decoder_family_names(false, &(char[256]){0}));
}

static ptq_status refuse_option(const char *key, const char *value, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL, "%s %s is not supported; export the model to ONNX", key,
                    value);
}

/* As Python tests a value. */
static bool is_truthy(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

static ptq_status refuse_options(const json_t *config, ptq_error *err)
{
    /* With these, transformers takes its settings or its weights from elsewhere. */
    static const char *const redirections[] = {"configuration_files", "transformers_weights"};
    const char *activation = ptq_json_get_text(config, "hidden_act", "silu");
    const json_t *causal = json_object_get(config, "is_causal");

    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return refuse_option("hidden_act", activation, err);
    if (causal && !is_truthy(causal))
        return refuse_option("is_causal", "other than true", err);
    if (json_is_true(json_object_get(config, "rope_interleaved")))
        return refuse_option("rope_interleaved", "true", err);
    if (is_truthy(json_object_get(config, "per_layer_config")))
        return refuse_option("per_layer_config", "with any setting", err);
    for (size_t i = 0; i < PTQ_COUNT(redirections); i++)
        if (is_truthy(json_object_get(config, redirections[i])))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "%s is not supported; load the model in transformers, and save it anew "
                            "without that key",
                            redirections[i]);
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

static ptq_status read_sizes(const json_t *config, ptq_decoder *d, ptq_error *err)
{
    const bool own_key_heads =
        d->family->key_heads && !json_object_get(config, "num_key_value_heads");

    PTQ_TRY(read_size(config, "num_hidden_layers", 0, &d->blocks, err));
    PTQ_TRY(read_size(config, "hidden_size", 0, &d->width, err));
    PTQ_TRY(d->family->is_hybrid
                ? read_size(config, "shared_intermediate_size", 1024, &d->mlp_width, err)
                : read_size(config, "intermediate_size", 0, &d->mlp_width, err));
    PTQ_TRY(read_size(config, "num_attention_heads", 0, &d->heads, err));
    PTQ_TRY(read_size(config, "num_key_value_heads",
                      own_key_heads ? d->family->key_heads : d->heads, &d->key_heads, err));
    PTQ_TRY(read_size(config, "head_dim",
                      d->family->head_size ? d->family->head_size : d->width / d->heads,
                      &d->head_size, err));
    PTQ_TRY(read_size(config, "vocab_size", 0, &d->vocabulary, err));
    return read_size(config, "max_position_embeddings", d->family->context, &d->context, err);
}

/* Whether the layers have a window. They must all be alike. */
static ptq_status read_layer_types(const json_t *types, bool *windowed, ptq_error *err)
{
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        const bool slides = type && strcmp(type, "sliding_attention") == 0;

        if (!type ||
            (!slides && strcmp(type, "full_attention") != 0 && strcmp(type, "attention") != 0))
            return refuse_option("layer_types", type ? type : "other than names", err);
        if (i && slides != *windowed)
            return refuse_option("layer_types", "with a window in only some layers", err);
        *windowed = slides;
    }
    return PTQ_OK;
}

/* The same for Qwen, whose layers have the window from number `max_window_layers` on. */
static ptq_status read_window_layers(const json_t *config, size_t blocks, bool *windowed,
                                     ptq_error *err)
{
    const double first = ptq_json_get_real(config, "max_window_layers", 28);

    *windowed = first <= 0;
    if (*windowed || first >= (double)blocks)
        return PTQ_OK;
    return refuse_option("use_sliding_window", "in only the layers from max_window_layers on", err);
}

static ptq_status read_window(const json_t *config, ptq_decoder *d, ptq_error *err)
{
    const json_t *types = ptq_json_get(config, "layer_types");
    const bool asked = json_is_true(json_object_get(config, "use_sliding_window"));
    const bool has_window = (d->family->always_slides || asked) &&
                            !json_is_null(json_object_get(config, "sliding_window"));
    bool windowed = has_window;

    if (asked && !d->family->window)
        return refuse_option("use_sliding_window", "in this architecture", err);
    if (types)
        PTQ_TRY(read_layer_types(types, &windowed, err));
    else if (has_window && !d->family->always_slides)
        PTQ_TRY(read_window_layers(config, d->blocks, &windowed, err));
    if (windowed && !has_window)
        return refuse_option("layer_types", "sliding_attention in a model without a window", err);
    return windowed ? read_size(config, "sliding_window", d->family->window, &d->window, err)
                    : PTQ_OK;
}

/* Llama 3 slows the long waves by `factor`, leaves the short ones, and blends those between. */
static ptq_status read_llama3_rope(const json_t *config, const json_t *rope, ptq_decoder *d,
                                   ptq_arena *arena, ptq_error *err)
{
    enum { MOST_PAIRS = 1 << 19 };
    const double factor = ptq_json_get_real(rope, "factor", NAN);
    const double low = ptq_json_get_real(rope, "low_freq_factor", NAN);
    const double high = ptq_json_get_real(rope, "high_freq_factor", NAN);
    const char *const key = "original_max_position_embeddings"; /* the top level's comes first */
    const double context =
        ptq_json_get_real(config, key, ptq_json_get_real(rope, key, (double)d->context));
    const size_t pairs = d->head_size / 2;
    float *divisors;

    if (!(factor >= 1 && factor < 1e30 && low > 0 && high >= low && context > 0) ||
        pairs > MOST_PAIRS)
        return ptq_fail(
            err, PTQ_ERR_MODEL,
            "the factors of rope_type llama3 are missing or impossible; download the file again");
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
    const json_t *older = json_object_get(config, "rope_scaling");
    const json_t *rope = is_truthy(older) ? older : ptq_json_get(config, "rope_parameters");
    const char *type =
        ptq_json_get_text(rope, "rope_type", ptq_json_get_text(rope, "type", "default"));

    d->rope_base =
        ptq_json_get_real(rope, "rope_theta", ptq_json_get_real(config, "rope_theta", 10000));
    d->rope_stretch = 1;
    if (ptq_json_get(rope, "full_attention") || ptq_json_get(rope, "sliding_attention"))
        return refuse_option("rope_parameters", "for each type of layer", err);
    if (ptq_json_get_real(rope, "partial_rotary_factor", 1) != 1 ||
        ptq_json_get_real(config, "partial_rotary_factor", 1) != 1)
        return refuse_option("partial_rotary_factor", "other than 1", err);
    if (strcmp(type, "llama3") == 0)
        return read_llama3_rope(config, rope, d, arena, err);
    if (strcmp(type, "linear") == 0)
        d->rope_stretch = ptq_json_get_real(rope, "factor", NAN);
    else if (strcmp(type, "default") != 0)
        return refuse_option("rope_type", type, err);
    return PTQ_OK;
}

/* Where these keys are missing, the model has recurrent layers, experts and no positions. */
static ptq_status refuse_hybrid(const json_t *config, ptq_error *err)
{
    if (!json_array_size(json_object_get(config, "layer_types")))
        return refuse_option("layer_types", "other than attention", err);
    if (ptq_json_get_real(config, "num_local_experts", 8) != 0)
        return refuse_option("num_local_experts", "other than 0", err);
    if (!ptq_json_says(config, "position_embedding_type", "rope"))
        return refuse_option("position_embedding_type", "other than rope", err);
    return PTQ_OK;
}

static ptq_status read_multiplier(const json_t *config, const char *key, double *multiplier,
                                  ptq_error *err)
{
    *multiplier = ptq_json_get_real(config, key, 1);
    return *multiplier == 0 ? refuse_option(key, "0", err) : PTQ_OK;
}

static ptq_status read_multipliers(const json_t *config, ptq_multipliers *m, ptq_error *err)
{
    PTQ_TRY(read_multiplier(config, "embedding_multiplier", &m->embedding, err));
    PTQ_TRY(read_multiplier(config, "residual_multiplier", &m->residual, err));
    PTQ_TRY(read_multiplier(config, "attention_multiplier", &m->attention, err));
    return read_multiplier(config, "logits_scaling", &m->logits, err);
}

ptq_status ptq_config_read_decoder(const json_t *config, ptq_decoder *decoder, ptq_arena *arena,
                                   ptq_error *err)
{
    PTQ_TRY(find_family(config, decoder, err));
    PTQ_TRY(refuse_options(config, err));
    PTQ_TRY(read_sizes(config, decoder, err));
    PTQ_TRY(read_window(config, decoder, err));
    if (decoder->family->is_hybrid)
        PTQ_TRY(refuse_hybrid(config, err));
    if (decoder->family->has_multipliers)
        PTQ_TRY(read_multipliers(config, &decoder->multipliers, err));
    decoder->epsilon = ptq_json_get_real(config, "rms_norm_eps", 1e-6);
    decoder->tied = json_is_true(json_object_get(config, "tie_word_embeddings"));
    return read_rope(config, decoder, arena, err);
}

bool ptq_config_has_bias(const json_t *config, const ptq_decoder *decoder, ptq_module_role role)
{
    const char *key = role < PTQ_GATE ? "attention_bias" : "mlp_bias";

    return decoder->family->biases >> role & 1 || (decoder->family->optional_biases >> role & 1 &&
                                                   json_is_true(json_object_get(config, key)));
}
