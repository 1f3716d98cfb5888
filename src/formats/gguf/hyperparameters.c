#include "formats/gguf/hyperparameters.h"

#include "formats/gguf/block_keys.h"

#include <math.h>
#include <string.h>

/* A key of our own. llama.cpp leaves it to each call, and normalizes unless it is told not to. */
#define NORMALIZES_KEY "pooling_normalizes"
#define SHARED_WIDTH_KEY "expert_shared_feed_forward_length"

static bool has_multipliers(const ptq_decoder *d)
{
    return ptq_family_setting(d->family, "embedding_multiplier");
}

static const char *epsilon_key(const ptq_decoder *d)
{
    return d->family->has_layer_norms ? "attention.layer_norm_epsilon"
                                      : "attention.layer_norm_rms_epsilon";
}

/* Where no key gives it. */
static double built_in_score_scale(const ptq_decoder *d)
{
    const size_t size = d->blocks == d->family->gguf.blocks_that_scale_by_width
                            ? d->width / d->heads
                            : d->head_size;

    return d->family->has_unscaled_scores ? 1 : 1 / sqrt((double)size);
}

/* llama.cpp multiplies this in by itself. */
static double built_in_magnitude(const ptq_rope *rope)
{
    return rope->yarn.fast != 0 ? ptq_yarn_magnitude(rope->stretch, 1) : 1;
}

static bool has_window_keys(const ptq_decoder *d)
{
    return d->window.length && d->family->gguf.has_windows;
}

static double count_segments(const ptq_gguf *gguf)
{
    return ptq_gguf_number(gguf, "tokenizer.ggml", "token_type_count", 0);
}

static ptq_status find_family(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    const char *architecture = ptq_gguf_text(gguf, "general", "architecture", "");
    const bool has_experts = ptq_gguf_number(gguf, architecture, "expert_count", 0) != 0;
    /* Only by this does RoBERTa differ from BERT here, whose modules have other names. */
    const bool is_roberta = strcmp(architecture, "bert") == 0 && count_segments(gguf) == 1;

    for (d->family = ptq_decoder_families; d->family->model_type; d->family++)
        if (strcmp(architecture, d->family->gguf.architecture) == 0 &&
            ptq_family_has(d->family, PTQ_ROUTER) == has_experts &&
            d->family->skips_positions == is_roberta)
            return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL, "the architecture '%s' is not supported%s; %s are",
                    architecture, has_experts ? " with experts" : "",
                    ptq_decoder_family_names(true, &(char[512]){0}));
}

static double number(const ptq_gguf *gguf, const ptq_decoder *d, const char *name, double fallback)
{
    return ptq_gguf_number(gguf, d->family->gguf.architecture, name, fallback);
}

/* A `fallback` of 0 makes the key a must. */
static ptq_status read_size(const ptq_gguf *gguf, const ptq_decoder *d, const char *name,
                            size_t fallback, size_t *size, ptq_error *err)
{
    return ptq_gguf_read_size(gguf, d, name, 0, fallback, size, err);
}

static ptq_status read_sizes(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    const ptq_named_tensor *table = ptq_tensor_set_take(&gguf->tensors, "token_embd", ".weight");
    const bool has_shared_width = number(gguf, d, SHARED_WIDTH_KEY, 0) != 0;

    d->vocabulary = table ? (size_t)table->tensor.shape.dims[0] : 1;
    PTQ_TRY(read_size(gguf, d, "block_count", 0, &d->blocks, err));
    PTQ_TRY(read_size(gguf, d, "context_length", 0, &d->context, err));
    PTQ_TRY(read_size(gguf, d, "embedding_length", 0, &d->width, err));
    PTQ_TRY(read_size(gguf, d, has_shared_width ? SHARED_WIDTH_KEY : "feed_forward_length", 0,
                      &d->mlp_width, err));
    PTQ_TRY(read_size(gguf, d, "attention.head_count", 0, &d->heads, err));
    PTQ_TRY(read_size(gguf, d, "attention.head_count_kv", d->heads, &d->key_heads, err));
    PTQ_TRY(read_size(gguf, d, "attention.key_length", d->width / d->heads, &d->head_size, err));
    if (!ptq_family_has(d->family, PTQ_ROUTER))
        return PTQ_OK;
    d->experts.normalized = true;
    d->experts.shared_width = ptq_family_has(d->family, PTQ_SHARED_GATE) ? d->mlp_width : 0;
    PTQ_TRY(read_size(gguf, d, "expert_count", 0, &d->experts.count, err));
    PTQ_TRY(read_size(gguf, d, "expert_used_count", 0, &d->experts.used, err));
    return read_size(gguf, d, "expert_feed_forward_length", d->mlp_width, &d->mlp_width, err);
}

static ptq_status read_window(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    if (!d->family->gguf.has_windows || number(gguf, d, "attention.sliding_window", 0) == 0)
        return PTQ_OK;
    PTQ_TRY(read_size(gguf, d, "attention.sliding_window", 0, &d->window.length, err));
    if (d->family->gguf.lists_blocks)
        return PTQ_OK;
    return read_size(gguf, d, "attention.sliding_window_pattern", d->family->window_period,
                     &d->window.period, err);
}

static ptq_status read_divisors(const ptq_gguf *gguf, const ptq_decoder *d, const char *name,
                                ptq_arena *arena, const float **divisors, ptq_error *err)
{
    ptq_tensor tensor;

    if (!ptq_tensor_set_take(&gguf->tensors, name, ".weight"))
        return PTQ_OK;
    PTQ_TRY(ptq_tensor_set_take_floats(&gguf->tensors, name, ".weight",
                                       (ptq_shape){1, {(int64_t)d->rotated / 2}}, &tensor, err));
    PTQ_TRY(ptq_tensor_load(&tensor, PTQ_F32, arena, &tensor, err));
    *divisors = tensor.data;
    return PTQ_OK;
}

static ptq_status read_rope(const ptq_gguf *gguf, ptq_decoder *d, ptq_arena *arena, ptq_error *err)
{
    const char *scaling =
        ptq_gguf_text(gguf, d->family->gguf.architecture, "rope.scaling.type", "linear");
    ptq_rope *rope = &d->rope;

    PTQ_TRY(read_size(gguf, d, "rope.dimension_count", d->head_size, &d->rotated, err));
    if (d->rotated != d->head_size && d->family->gguf.interleaves)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "a rope.dimension_count other than the heads' size is not supported");
    *rope = (ptq_rope){number(gguf, d, "rope.freq_base", 10000), .stretch = 1};
    PTQ_TRY(read_size(gguf, d, "rope.scaling.original_context_length", d->context,
                      &rope->original_context, err));
    if (strcmp(scaling, "yarn") == 0)
        rope->yarn = ptq_usual_yarn;
    if (strcmp(scaling, "linear") == 0 || rope->yarn.fast != 0)
        rope->stretch = number(gguf, d, "rope.scaling.factor", 1);
    else if (strcmp(scaling, "none") != 0 && strcmp(scaling, "longrope") != 0)
        return ptq_fail(err, PTQ_ERR_MODEL, "rope.scaling.type %s is not supported", scaling);
    rope->magnitude = built_in_magnitude(rope) * number(gguf, d, "rope.scaling.attn_factor", 1);
    d->local_rope = (ptq_rope){
        d->family->gguf.has_local_base ? number(gguf, d, "rope.freq_base_swa", 10000) : rope->base,
        .stretch = 1, .magnitude = 1};
    if (!d->family->gguf.has_long_rope)
        return read_divisors(gguf, d, PTQ_GGUF_DIVISORS, arena, &rope->divisors, err);
    PTQ_TRY(read_divisors(gguf, d, PTQ_GGUF_SHORT_DIVISORS, arena, &rope->divisors, err));
    return read_divisors(gguf, d, PTQ_GGUF_LONG_DIVISORS, arena, &rope->long_divisors, err);
}

static double read_cap(const ptq_gguf *gguf, const ptq_decoder *d, const char *key)
{
    const ptq_setting *setting = ptq_family_setting(d->family, key);

    return setting ? number(gguf, d, key, isnan(setting->fallback) ? 0 : setting->fallback) : 0;
}

static ptq_status read_multipliers(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    d->score_cap = read_cap(gguf, d, "attn_logit_softcapping");
    d->logit_cap = read_cap(gguf, d, "final_logit_softcapping");
    if (d->family->scales_embedding)
        d->multipliers =
            (ptq_multipliers){sqrt((double)d->width), .attention = built_in_score_scale(d)};
    if (!has_multipliers(d))
        return PTQ_OK;
    d->multipliers = (ptq_multipliers){
        number(gguf, d, "embedding_scale", 0), number(gguf, d, "residual_scale", 0),
        number(gguf, d, "attention.scale", 0), number(gguf, d, "logit_scale", 0)};
    if (number(gguf, d, "rope.scaling.finetuned", 1) == 0)
        return ptq_fail(err, PTQ_ERR_MODEL, "a Granite without rotary positions is not supported");
    return PTQ_OK;
}

static ptq_status read_pooling(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    const ptq_named_tensor *classifier =
        ptq_tensor_set_take(&gguf->tensors, "cls.output", ".weight");
    const bool is_encoder = d->family->is_encoder;
    const double type = number(gguf, d, "pooling_type", PTQ_POOLS_NOTHING);
    const double segments = count_segments(gguf);

    if ((number(gguf, d, "attention.causal", !is_encoder) != 0) == is_encoder)
        return ptq_fail(err, PTQ_ERR_MODEL, "that attention.causal is not supported");
    if (is_encoder && !(segments >= 1 && segments <= INT32_MAX))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "token_type_count is missing or impossible; convert the model anew");
    d->segments = is_encoder ? (size_t)segments : 0;
    if (classifier) {
        const ptq_shape *shape = &classifier->tensor.shape;

        d->pooling = (ptq_pooling){
            PTQ_POOLS_TO_RANK,
            .has_pooler = is_encoder && ptq_tensor_set_take(&gguf->tensors, "cls", ".weight"),
            .labels = !is_encoder       ? 2
                      : shape->rank > 1 ? (size_t)PTQ_MAX(shape->dims[0], 1)
                                        : 1};
    } else if (type >= PTQ_POOLS_MEAN && type <= PTQ_POOLS_LAST) {
        d->pooling = (ptq_pooling){(ptq_pooling_type)type,
                                   .normalizes = number(gguf, d, NORMALIZES_KEY, 1) != 0};
    } else if (is_encoder || type != PTQ_POOLS_NOTHING) {
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it has neither a pooling_type for embeddings nor a classifier");
    }
    return PTQ_OK;
}

ptq_status ptq_gguf_read_hyperparameters(const ptq_gguf *gguf, ptq_decoder *d, ptq_arena *arena,
                                         ptq_error *err)
{
    PTQ_TRY(find_family(gguf, d, err));
    PTQ_TRY(read_sizes(gguf, d, err));
    PTQ_TRY(read_window(gguf, d, err));
    PTQ_TRY(ptq_gguf_read_blocks(gguf, d, arena, err));
    if (!ptq_family_has(d->family, PTQ_POSITIONS))
        PTQ_TRY(read_rope(gguf, d, arena, err));
    d->epsilon = number(gguf, d, epsilon_key(d), NAN);
    d->activation = d->family->activation == PTQ_SILU ? PTQ_SILU : PTQ_GELU_TANH;
    d->parallel = ptq_family_setting(d->family, "use_parallel_residual") &&
                  number(gguf, d, "use_parallel_residual", 1) != 0;
    d->as_in_gguf = true;
    if (ptq_family_has(d->family, PTQ_CLASSIFIER))
        PTQ_TRY(read_pooling(gguf, d, err));
    d->tied = !ptq_tensor_set_take(&gguf->tensors, "output", ".weight") && !d->pooling.type;
    return read_multipliers(gguf, d, err);
}

static bool slides_anywhere(const ptq_decoder *d)
{
    for (size_t block = 0; block < d->blocks; block++)
        if (ptq_block_window(d, block))
            return true;
    return false;
}

size_t ptq_gguf_context(const ptq_decoder *d)
{
    const bool is_cut = !d->family->gguf.has_windows && slides_anywhere(d);

    return is_cut ? PTQ_MIN(d->window.length, d->context) : d->context;
}

static void put_sizes(ptq_gguf_keys *keys, const ptq_decoder *d)
{
    ptq_gguf_put_count(keys, "context_length", ptq_gguf_context(d));
    ptq_gguf_put_count(keys, "vocab_size", d->vocabulary);
    ptq_gguf_put_count(keys, "block_count", d->blocks);
    ptq_gguf_put_count(keys, "embedding_length", d->width);
    ptq_gguf_put_count(keys, "attention.head_count", d->heads);
    ptq_gguf_put_blocks(keys, d);
    ptq_gguf_put_count(keys, "attention.key_length", d->head_size);
    ptq_gguf_put_count(keys, "attention.value_length", d->head_size);
    if (has_window_keys(d))
        ptq_gguf_put_count(keys, "attention.sliding_window", d->window.length);
    if (!d->experts.count)
        return;
    ptq_gguf_put_count(keys, "expert_count", d->experts.count);
    ptq_gguf_put_count(keys, "expert_used_count", d->experts.used);
    ptq_gguf_put_count(keys, "expert_feed_forward_length", d->mlp_width);
    if (ptq_family_has(d->family, PTQ_SHARED_ROUTER))
        ptq_gguf_put_count(keys, SHARED_WIDTH_KEY, d->experts.shared_width);
}

/* The pairs go to an image's three axes in turn. */
static void put_rope_sections(ptq_gguf_keys *keys, size_t rotated)
{
    const int32_t pairs = (int32_t)(rotated / 2);
    const int32_t sections[] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};

    ptq_gguf_put_list(keys, "rope.dimension_sections", PTQ_GGUF_I32, PTQ_COUNT(sections));
    ptq_buffer_append(&keys->bytes, sections, sizeof sections);
}

static void put_rope(ptq_gguf_keys *keys, const ptq_decoder *d)
{
    const ptq_rope *rope = &d->rope;
    const char *type = rope->yarn.fast != 0 ? "yarn" : "linear";

    ptq_gguf_put_count(keys, "rope.dimension_count", d->rotated);
    ptq_gguf_put_real(keys, "rope.freq_base", rope->base);
    if (d->family->gguf.has_rope_sections)
        put_rope_sections(keys, d->rotated);
    if (rope->stretch != 1) {
        ptq_gguf_put_text(keys, "rope.scaling.type", type, strlen(type));
        ptq_gguf_put_real(keys, "rope.scaling.factor", rope->stretch);
    }
    if (rope->yarn.fast != 0 || rope->long_divisors)
        ptq_gguf_put_count(keys, "rope.scaling.original_context_length", rope->original_context);
    if (rope->magnitude != built_in_magnitude(rope))
        ptq_gguf_put_real(keys, "rope.scaling.attn_factor",
                          rope->magnitude / built_in_magnitude(rope));
    if (has_window_keys(d) && d->family->gguf.has_local_base)
        ptq_gguf_put_real(keys, "rope.freq_base_swa", d->local_rope.base);
}

static void put_pooling(ptq_gguf_keys *keys, const ptq_decoder *d)
{
    const ptq_pooling *pooling = &d->pooling;

    ptq_gguf_put_count(keys, "pooling_type", pooling->type);
    if (d->family->is_encoder)
        ptq_gguf_put_flag(keys, "attention.causal", false);
    if (ptq_decoder_embeds(d)) {
        ptq_gguf_put_flag(keys, NORMALIZES_KEY, pooling->normalizes);
        return;
    }
    ptq_gguf_put_list(keys, "classifier.output_labels", PTQ_GGUF_TEXT, pooling->labels);
    for (size_t i = 0; i < pooling->labels; i++)
        ptq_gguf_append_text(&keys->bytes, pooling->label_names[i],
                             strlen(pooling->label_names[i]));
}

void ptq_gguf_put_hyperparameters(ptq_gguf_keys *keys, const ptq_decoder *d)
{
    const char *architecture = d->family->gguf.architecture;

    keys->prefix = "general";
    ptq_gguf_put_text(keys, "architecture", architecture, strlen(architecture));
    keys->prefix = architecture;
    put_sizes(keys, d);
    ptq_gguf_put_real(keys, epsilon_key(d), d->epsilon);
    if (d->pooling.type)
        put_pooling(keys, d);
    if (d->rotated)
        put_rope(keys, d);
    if (ptq_family_setting(d->family, "use_parallel_residual"))
        ptq_gguf_put_flag(keys, "use_parallel_residual", d->parallel);
    if (d->score_cap != 0)
        ptq_gguf_put_real(keys, "attn_logit_softcapping", d->score_cap);
    if (d->logit_cap != 0)
        ptq_gguf_put_real(keys, "final_logit_softcapping", d->logit_cap);
    if (!has_multipliers(d))
        return;
    ptq_gguf_put_real(keys, "embedding_scale", d->multipliers.embedding);
    ptq_gguf_put_real(keys, "residual_scale", d->multipliers.residual);
    ptq_gguf_put_real(keys, "attention.scale", d->multipliers.attention);
    ptq_gguf_put_real(keys, "logit_scale", d->multipliers.logits);
}

static const char *unsupported_rope(const ptq_decoder *d)
{
    const ptq_rope *rope = &d->rope, *local = &d->local_rope;

    if (rope->long_divisors && !d->family->gguf.has_long_rope)
        return "rope_type longrope";
    if (rope->divisors && !rope->long_divisors && !d->family->gguf.has_rope_divisors)
        return "rope_type llama3";
    if (!rope->divisors && d->local_heads.size)
        return "a rope_type other than proportional in the layers with full_attention";
    if (rope->yarn.fast != 0 &&
        (rope->yarn.fast != ptq_usual_yarn.fast || rope->yarn.slow != ptq_usual_yarn.slow))
        return "a beta_fast or beta_slow of its own";
    if (rope->yarn.fast != 0 && rope->stretch < 1)
        return "a YaRN factor under 1";
    if (!has_window_keys(d) || !d->family->has_local_rope)
        return NULL;
    if (local->stretch != 1 || local->magnitude != 1 || local->divisors)
        return "rope scaling in the layers with a window";
    if (!d->family->gguf.has_local_base)
        return local->base != rope->base ? "another rope_theta in the layers with a window" : NULL;
    return rope->magnitude != 1 ? "rope_type yarn" : NULL;
}

static bool has_usual_windows(const ptq_decoder *d)
{
    if (d->family->gguf.lists_blocks)
        return slides_anywhere(d);
    /* With a cap on its scores, llama.cpp assumes a window even where the file has none. */
    if (!d->window.length)
        return d->score_cap == 0;
    for (size_t block = 0; block < d->blocks; block++)
        if (!ptq_block_window(d, block) != ((block + 1) % d->family->window_period == 0))
            return false;
    return true;
}

static bool lacks_cap(const ptq_decoder *d, const char *key, double cap)
{
    const ptq_setting *setting = ptq_family_setting(d->family, key);

    return setting && !isnan(setting->fallback) && cap == 0;
}

const char *ptq_gguf_unsupported_option(const ptq_decoder *d)
{
    const ptq_gguf_architecture *gguf = &d->family->gguf;

    if (gguf->lacks_head_size && d->heads * d->head_size != d->width)
        return "a head_dim of its own";
    for (size_t i = 0; gguf->lacks_biases && i < d->modules.count; i++)
        if (d->modules.items[i].bias.type)
            return "attention_bias";
    if (gguf->has_windows && !has_usual_windows(d))
        return "a sliding_window in other layers than its usual ones";
    if (gguf->always_ties && !d->tied)
        return "a head that is not tied";
    if (d->family->scales_embedding && d->multipliers.attention != built_in_score_scale(d))
        return "that query_pre_attn_scalar";
    if (lacks_cap(d, "attn_logit_softcapping", d->score_cap) ||
        lacks_cap(d, "final_logit_softcapping", d->logit_cap))
        return "no attn_logit_softcapping or final_logit_softcapping";
    if (d->experts.count && !d->experts.normalized)
        return "norm_topk_prob false";
    return ptq_gguf_unsupported_blocks(d) ? ptq_gguf_unsupported_blocks(d) : unsupported_rope(d);
}
