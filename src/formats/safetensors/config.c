#include "formats/safetensors/config.h"

#include "formats/safetensors/settings.h"

#include <math.h>
#include <string.h>
#include <strings.h>

/* Multimodal models that hold a text model unchanged, and its type where they do not say. */
static const struct {
    const char *model_type, *text_type;
} wrappers[] = {{"gemma3", "gemma3_text"},
                {"gemma4", "gemma4_text"},
                {"gemma4_unified", "gemma4_unified_text"},
                {"llava", "llama"},
                {"mistral3", "mistral"},
                {"qwen3_5", "qwen3_5_text"},
                {"qwen3_5_moe", "qwen3_5_moe_text"}};

static const char *wrapped_type(const json_t *config)
{
    for (size_t i = 0; i < PTQ_COUNT(wrappers); i++)
        if (ptq_json_says(config, "model_type", wrappers[i].model_type))
            return wrappers[i].text_type;
    return NULL;
}

json_t *ptq_config_text_model(const json_t *config)
{
    json_t *text = json_object_get(config, "text_config");

    return wrapped_type(config) && json_is_object(text) ? text : NULL;
}

json_t *ptq_config_token(const json_t *config, const char *key)
{
    json_t *given = ptq_json_get(config, key);

    return given ? given : ptq_json_get(ptq_config_text_model(config), key);
}

/* Where one type has two families. */
static bool has_its_experts(ptq_settings s)
{
    return !ptq_family_setting(s.family, "enable_moe_block") ||
           ptq_settings_flag(s, "enable_moe_block") == ptq_family_has(s.family, PTQ_ROUTER);
}

/* The first Llama checkpoints spell their class LLaMAForCausalLM. With a classifier, a family has
 * several classes, which pooling.c tells apart. */
static ptq_status find_family(const json_t *config, ptq_decoder *d, ptq_error *err)
{
    const json_t *text = ptq_config_text_model(config);
    const char *class_name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    const char *type = text ? ptq_json_get_text(text, "model_type", wrapped_type(config))
                            : ptq_json_get_text(config, "model_type", "");

    for (d->family = ptq_decoder_families; d->family->model_type; d->family++)
        if (strcmp(type, d->family->model_type) == 0 &&
            has_its_experts((ptq_settings){text ? text : config, d->family}) &&
            (text || !class_name || ptq_family_has(d->family, PTQ_CLASSIFIER) ||
             strcasecmp(class_name, d->family->class_name) == 0))
            return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "the architecture %s (model_type '%s') is not supported, only the language "
                    "models, embedders and rerankers of the types %s; " PTQ_OTHER_ROUTES
                    "; for ONNX Runtime, export it to ONNX",
                    class_name ? class_name : "here", type,
                    ptq_decoder_family_names(false, &(char[512]){0}));
}

static ptq_status refuse_other_values(ptq_settings s, ptq_error *err)
{
    for (const ptq_setting *setting = s.family->settings; setting->key; setting++) {
        const json_t *given = ptq_settings_given(s, setting->key);
        const double value =
            json_is_number(given) ? json_number_value(given) : ptq_json_is_truthy(given);

        if (setting->is_fixed && given && value != setting->fallback)
            return ptq_settings_refuse(setting->key, "other than its default", err);
    }
    return PTQ_OK;
}

static ptq_status refuse_options(const json_t *config, const ptq_decoder_family *family,
                                 ptq_error *err)
{
    /* With these, transformers takes its settings or its weights from elsewhere. */
    static const char *const redirections[] = {"configuration_files", "transformers_weights"};
    const json_t *causal = json_object_get(config, "is_causal");

    if (causal && ptq_json_is_truthy(causal) == family->is_encoder)
        return ptq_settings_refuse("is_causal", family->is_encoder ? "true" : "other than true",
                                   err);
    if (json_is_true(json_object_get(config, "rope_interleaved")))
        return ptq_settings_refuse("rope_interleaved", "true", err);
    for (size_t i = 0; i < PTQ_COUNT(redirections); i++)
        if (ptq_json_is_truthy(json_object_get(config, redirections[i])))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "%s is not supported; load the model in transformers, and save it anew "
                            "without that key",
                            redirections[i]);
    return PTQ_OK;
}

/* A family takes either kind of GELU, or else SiLU alone. */
static ptq_status read_activation(ptq_settings s, ptq_decoder *d, ptq_error *err)
{
    static const struct {
        const char *name;
        ptq_activation activation;
    } known[] = {{"silu", PTQ_SILU},           {"swish", PTQ_SILU},
                 {"gelu", PTQ_GELU},           {"gelu_new", PTQ_GELU_TANH},
                 {"gelu_fast", PTQ_GELU_TANH}, {"gelu_pytorch_tanh", PTQ_GELU_TANH}};
    const char *key = s.family->activation_key ? s.family->activation_key : "hidden_act";
    const char *name = ptq_json_get_text(s.config, key, NULL);

    d->activation = s.family->activation;
    for (size_t i = 0; name && i < PTQ_COUNT(known); i++)
        if (strcmp(name, known[i].name) == 0 &&
            (known[i].activation == PTQ_SILU) == (d->activation == PTQ_SILU)) {
            d->activation = known[i].activation;
            return PTQ_OK;
        }
    return name ? ptq_settings_refuse(key, name, err) : PTQ_OK;
}

static ptq_status read_sizes(ptq_settings s, ptq_decoder *d, ptq_error *err)
{
    const bool has_gate =
        ptq_family_has(s.family, PTQ_GATE) || ptq_family_has(s.family, PTQ_GATE_UP);

    PTQ_TRY(ptq_settings_size(s, "num_hidden_layers", 0, &d->blocks, err));
    PTQ_TRY(ptq_settings_size(s, "hidden_size", 0, &d->width, err));
    PTQ_TRY(
        ptq_settings_size(s, "intermediate_size", has_gate ? 0 : 4 * d->width, &d->mlp_width, err));
    PTQ_TRY(ptq_settings_size(s, "num_attention_heads", 0, &d->heads, err));
    PTQ_TRY(ptq_settings_size(s, "num_key_value_heads", d->heads, &d->key_heads, err));
    PTQ_TRY(ptq_settings_size(s, "head_dim", d->width / d->heads, &d->head_size, err));
    PTQ_TRY(ptq_settings_size(s, "vocab_size", 0, &d->vocabulary, err));
    return ptq_settings_size(
        s, "max_position_embeddings",
        (size_t)ptq_family_setting(s.family, "max_position_embeddings")->fallback, &d->context,
        err);
}

static ptq_status read_experts(ptq_settings s, ptq_experts *experts, ptq_error *err)
{
    experts->normalized =
        !ptq_family_setting(s.family, "norm_topk_prob") || ptq_settings_flag(s, "norm_topk_prob");
    if (ptq_family_has(s.family, PTQ_SHARED_GATE))
        PTQ_TRY(ptq_settings_size(s, "shared_intermediate_size", 0, &experts->shared_width, err));
    PTQ_TRY(ptq_settings_size(s, "num_local_experts", 0, &experts->count, err));
    return ptq_settings_size(s, "num_experts_per_tok", 0, &experts->used, err);
}

static ptq_status read_layer_types(const json_t *types, ptq_decoder *d, ptq_arena *arena,
                                   ptq_error *err)
{
    const bool may_be_linear = ptq_family_has(d->family, PTQ_LINEAR_QKV);
    bool *listed, *linear;

    if (json_array_size(types) != d->blocks)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "layer_types has %zu entries, for %zu layers; download the file again",
                        json_array_size(types), d->blocks);
    PTQ_NEW(listed, arena, d->blocks, err);
    PTQ_NEW(linear, arena, d->blocks, err);
    d->window.listed = listed;
    d->linear.listed = linear;
    for (size_t i = 0; i < d->blocks; i++) {
        const char *type = json_string_value(json_array_get(types, i));

        listed[i] = type && strcmp(type, "sliding_attention") == 0;
        linear[i] = type && may_be_linear && strcmp(type, "linear_attention") == 0;
        if (!type || (!listed[i] && !linear[i] && strcmp(type, "full_attention") != 0 &&
                      strcmp(type, "attention") != 0))
            return ptq_settings_refuse("layer_types", type ? type : "other than names", err);
        if (listed[i] && !d->window.length)
            return ptq_settings_refuse("layer_types",
                                       "sliding_attention in a model without a window", err);
    }
    return PTQ_OK;
}

static ptq_status read_window(ptq_settings s, ptq_decoder *d, ptq_arena *arena, ptq_error *err)
{
    const json_t *types = ptq_json_get(s.config, "layer_types");
    const bool asked = ptq_settings_flag(s, "use_sliding_window");
    const double first = ptq_settings_option(s, "max_window_layers");

    if (asked && !ptq_family_setting(s.family, "sliding_window"))
        return ptq_settings_refuse("use_sliding_window", "in this architecture", err);
    if (ptq_settings_option(s, "sliding_window") != 0 &&
        (asked || !ptq_family_setting(s.family, "use_sliding_window")))
        PTQ_TRY(ptq_settings_size(s, "sliding_window", 0, &d->window.length, err));
    d->window.first = (size_t)fmin(fmax(first, 0), (double)d->blocks);
    d->window.period = s.family->window_period;
    if (ptq_family_setting(s.family, "sliding_window_pattern"))
        PTQ_TRY(ptq_settings_size(s, "sliding_window_pattern", d->window.period, &d->window.period,
                                  err));
    d->window.spares_last = s.family->ends_without_window;
    return types ? read_layer_types(types, d, arena, err) : PTQ_OK;
}

/* Where these keys are missing, the model has recurrent layers, experts and no positions. */
static ptq_status refuse_hybrid(const json_t *config, ptq_error *err)
{
    if (!json_array_size(json_object_get(config, "layer_types")))
        return ptq_settings_refuse("layer_types", "other than attention", err);
    if (ptq_json_get_real(config, "num_local_experts", 8) != 0)
        return ptq_settings_refuse("num_local_experts", "other than 0", err);
    if (!ptq_json_says(config, "position_embedding_type", "rope"))
        return ptq_settings_refuse("position_embedding_type", "other than rope", err);
    return PTQ_OK;
}

static ptq_status read_encoder(ptq_settings s, ptq_decoder *d, ptq_error *err)
{
    const char *positions = ptq_json_get_text(s.config, "position_embedding_type", "absolute");
    const json_t *padding = ptq_json_get(s.config, "pad_token_id");
    const size_t last_skipped = padding ? ptq_json_count(padding) : 1;

    if (strcmp(positions, "absolute") != 0)
        return ptq_settings_refuse("position_embedding_type", positions, err);
    if (s.family->skips_positions && last_skipped >= d->context - 1)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "pad_token_id leaves no positions; download the file again");
    d->skipped_positions = s.family->skips_positions ? last_skipped + 1 : 0;
    d->context -= d->skipped_positions;
    return ptq_settings_size(s, "type_vocab_size", 0, &d->segments, err);
}

static ptq_status read_multiplier(ptq_settings s, const char *key, double *multiplier,
                                  ptq_error *err)
{
    if (!ptq_family_setting(s.family, key))
        return PTQ_OK;
    *multiplier = ptq_settings_real(s, key, 1);
    return *multiplier == 0 ? ptq_settings_refuse(key, "0", err) : PTQ_OK;
}

static ptq_status read_multipliers(ptq_settings s, ptq_decoder *d, ptq_error *err)
{
    ptq_multipliers *m = &d->multipliers;
    double query_scalar = 0;

    PTQ_TRY(read_multiplier(s, "query_pre_attn_scalar", &query_scalar, err));
    m->attention = query_scalar != 0 ? 1 / sqrt(query_scalar) : s.family->has_unscaled_scores;
    m->embedding = s.family->scales_embedding ? sqrt((double)d->width) : 0;
    d->score_cap = ptq_settings_option(s, "attn_logit_softcapping");
    d->logit_cap = ptq_settings_option(s, "final_logit_softcapping");
    PTQ_TRY(read_multiplier(s, "embedding_multiplier", &m->embedding, err));
    PTQ_TRY(read_multiplier(s, "residual_multiplier", &m->residual, err));
    PTQ_TRY(read_multiplier(s, "attention_multiplier", &m->attention, err));
    return read_multiplier(s, "logits_scaling", &m->logits, err);
}

ptq_status ptq_config_read_decoder(const json_t *config, ptq_decoder *decoder, ptq_arena *arena,
                                   ptq_error *err)
{
    PTQ_TRY(find_family(config, decoder, err));

    const json_t *text = ptq_config_text_model(config);
    const ptq_settings s = {text ? text : config, decoder->family};
    PTQ_TRY(refuse_options(config, s.family, err));
    PTQ_TRY(refuse_options(s.config, s.family, err));
    PTQ_TRY(refuse_other_values(s, err));
    PTQ_TRY(read_activation(s, decoder, err));
    PTQ_TRY(read_sizes(s, decoder, err));
    PTQ_TRY(read_window(s, decoder, arena, err));
    PTQ_TRY(ptq_settings_read_blocks(s, decoder, err));
    if (s.family->is_encoder)
        PTQ_TRY(read_encoder(s, decoder, err));
    if (s.family->is_hybrid)
        PTQ_TRY(refuse_hybrid(s.config, err));
    if (ptq_family_has(s.family, PTQ_ROUTER))
        PTQ_TRY(read_experts(s, &decoder->experts, err));
    PTQ_TRY(read_multipliers(s, decoder, err));
    decoder->epsilon = ptq_settings_real(s, "rms_norm_eps", 1e-6);
    decoder->parallel = ptq_family_setting(s.family, "use_parallel_residual") &&
                        ptq_settings_flag(s, "use_parallel_residual");
    /* A multimodal model says so in either place or in none, and its tensors settle it. */
    decoder->tied = text || ptq_settings_flag(s, "tie_word_embeddings");
    return ptq_family_has(s.family, PTQ_POSITIONS) ? PTQ_OK
                                                   : ptq_settings_read_rope(s, decoder, arena, err);
}

bool ptq_config_has_bias(const json_t *config, const ptq_decoder *decoder, const ptq_module *module)
{
    const ptq_decoder_family *family = decoder->family;
    const json_t *text = ptq_config_text_model(config);
    const char *key = module->role < PTQ_MLP_NORM ? "attention_bias" : "mlp_bias";

    if (!module->columns)
        return family->has_layer_norms;
    return family->biases >> module->role & 1 ||
           (family->optional_biases >> module->role & 1 &&
            json_is_true(json_object_get(text ? text : config, key)));
}

static int set_count(json_t *config, const char *key, size_t count)
{
    return json_object_set_new(config, key, json_integer((json_int_t)count));
}

/* Nonzero when memory runs out. */
static int name_family(json_t *config, const ptq_decoder *d)
{
    const char *type = d->family->written_type ? d->family->written_type : d->family->model_type;
    const ptq_decoder_family *family = ptq_decoder_families;
    int failed = 0;

    while (strcmp(family->model_type, type) != 0)
        family++;
    if (d->family->written_type) /* which has other defaults */
        failed = set_count(config, "hidden_size_per_layer_input", d->block_input_width) ||
                 set_count(config, "sliding_window", d->window.length) ||
                 set_count(config, "max_position_embeddings", d->context);
    return failed || json_object_set_new(config, "model_type", json_string(type)) ||
           json_object_set_new(config, "architectures", json_pack("[s]", family->class_name));
}

ptq_status ptq_config_unwrap(json_t **config, const ptq_decoder *decoder, ptq_error *err)
{
    json_t *whole = *config, *text = ptq_config_text_model(whole);
    static const char *const inherited[] = {"bos_token_id", "eos_token_id", "pad_token_id", "dtype",
                                            "torch_dtype"};
    int failed = 0;

    if (!text)
        return PTQ_OK;
    for (size_t i = 0; i < PTQ_COUNT(inherited); i++)
        if (ptq_json_get(whole, inherited[i]))
            failed |= json_object_set(text, inherited[i], ptq_json_get(whole, inherited[i]));
    failed |= name_family(text, decoder);
    failed |= json_object_set_new(text, "tie_word_embeddings", json_boolean(decoder->tied));
    *config = json_incref(text);
    json_decref(whole);
    return failed ? ptq_no_memory(err) : PTQ_OK;
}
