/* rope_parameters, or the older rope_scaling. */
#include "formats/safetensors/settings.h"

#include <math.h>
#include <string.h>

#define ORIGINAL_CONTEXT "original_max_position_embeddings"
#define SHARE "partial_rotary_factor"

enum { MOST_PAIRS = 1 << 19 };

typedef struct reader {
    ptq_settings settings;
    const json_t *parameters;
    const ptq_decoder *decoder;
    ptq_arena *arena;
    ptq_rope *rope;
} reader;

static double parameter(const reader *r, const char *key, double fallback)
{
    return ptq_json_get_real(r->parameters, key, fallback);
}

static ptq_status refuse_factors(const char *type, ptq_error *err)
{
    return ptq_fail(
        err, PTQ_ERR_MODEL,
        "the factors of rope_type %s are missing or impossible; download the file again", type);
}

/* The top level's comes first, unless each type of layer has parameters of its own. */
static ptq_status read_original_context(const reader *r, const char *type, ptq_error *err)
{
    double context = parameter(r, ORIGINAL_CONTEXT, (double)r->decoder->context);

    if (!ptq_family_setting(r->settings.family, "rope_local_base_freq"))
        context = ptq_settings_real(r->settings, ORIGINAL_CONTEXT, context);
    if (!(context >= 2 && context <= INT32_MAX))
        return refuse_factors(type, err);
    r->rope->original_context = (size_t)context;
    return PTQ_OK;
}

static double read_factor(const reader *r)
{
    return parameter(r, "factor", (double)r->decoder->context / (double)r->rope->original_context);
}

/* Llama 3 slows the long waves by `factor`, leaves the short ones, and blends those between. */
static ptq_status read_llama3(const reader *r, ptq_error *err)
{
    const double factor = parameter(r, "factor", NAN);
    const double low = parameter(r, "low_freq_factor", NAN);
    const double high = parameter(r, "high_freq_factor", NAN);
    const size_t pairs = r->decoder->rotated / 2;
    float *divisors;

    PTQ_TRY(read_original_context(r, "llama3", err));
    if (!(factor >= 1 && factor < 1e30 && low > 0 && high >= low) || pairs > MOST_PAIRS)
        return refuse_factors("llama3", err);
    PTQ_NEW(divisors, r->arena, pairs, err);
    for (size_t i = 0; i < pairs; i++) {
        const double turns = (double)r->rope->original_context /
                             (2 * M_PI * pow(r->rope->base, (double)i / (double)pairs));
        const double kept = fmin(fmax((turns - low) / (high - low), 0), 1);

        divisors[i] = (float)(1 / ((1 - kept) / factor + kept));
    }
    r->rope->divisors = divisors;
    return PTQ_OK;
}

static ptq_status read_yarn(const reader *r, ptq_error *err)
{
    const json_t *truncates = json_object_get(r->parameters, "truncate");
    const double fast = parameter(r, "beta_fast", 0), slow = parameter(r, "beta_slow", 0);
    const double above = parameter(r, "mscale", 0), below = parameter(r, "mscale_all_dim", 0);
    ptq_rope *rope = r->rope;

    PTQ_TRY(read_original_context(r, "yarn", err));
    rope->stretch = read_factor(r);
    rope->yarn =
        (ptq_yarn){fast != 0 ? fast : ptq_usual_yarn.fast, slow != 0 ? slow : ptq_usual_yarn.slow,
                   !truncates || ptq_json_is_truthy(truncates)};

    const double usual = above != 0 && below != 0 ? ptq_yarn_magnitude(rope->stretch, above) /
                                                        ptq_yarn_magnitude(rope->stretch, below)
                                                  : ptq_yarn_magnitude(rope->stretch, 1);
    rope->magnitude = parameter(r, "attention_factor", usual);
    return PTQ_OK;
}

static ptq_status read_divisors(const reader *r, const char *key, const float **divisors,
                                ptq_error *err)
{
    const json_t *list = json_object_get(r->parameters, key);
    const size_t pairs = r->decoder->rotated / 2;
    float *values;

    if (json_array_size(list) != pairs)
        return refuse_factors("longrope", err);
    PTQ_NEW(values, r->arena, pairs, err);
    for (size_t i = 0; i < pairs; i++) {
        const double value = json_number_value(json_array_get(list, i));

        if (!(value > 1e-6 && value < 1e30))
            return refuse_factors("longrope", err);
        values[i] = (float)value;
    }
    *divisors = values;
    return PTQ_OK;
}

static ptq_status read_long_rope(const reader *r, ptq_error *err)
{
    ptq_rope *rope = r->rope;

    PTQ_TRY(read_original_context(r, "longrope", err));
    rope->magnitude =
        parameter(r, "attention_factor",
                  sqrt(1 + log(fmax(read_factor(r), 1)) / log((double)rope->original_context)));
    PTQ_TRY(read_divisors(r, "short_factor", &rope->divisors, err));
    return read_divisors(r, "long_factor", &rope->long_divisors, err);
}

/* Only that share of the pairs turns, as fast as those would in a whole head. */
static ptq_status read_proportional(const reader *r, double share, ptq_error *err)
{
    const size_t pairs = r->decoder->rotated / 2;
    float *divisors;

    if (!(share >= 0 && share <= 1) || pairs > MOST_PAIRS)
        return refuse_factors("proportional", err);
    PTQ_NEW(divisors, r->arena, pairs, err);
    for (size_t i = 0; i < pairs; i++)
        divisors[i] = i < (size_t)(share * (double)pairs) ? 1 : PTQ_STILL_PAIR;
    r->rope->divisors = divisors;
    r->rope->stretch = parameter(r, "factor", 1);
    return PTQ_OK;
}

static bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static const char *type_of(const reader *r)
{
    return ptq_json_get_text(r->parameters, "rope_type",
                             ptq_json_get_text(r->parameters, "type", "default"));
}

static ptq_status read_scaling(const reader *r, double base, ptq_error *err)
{
    const char *type = type_of(r);
    /* The first Phi-3 models have other names for it. */
    const bool is_long = same(type, "longrope") || (r->settings.family->gguf.has_long_rope &&
                                                    (same(type, "su") || same(type, "yarn")));

    *r->rope = (ptq_rope){parameter(r, "rope_theta", base), .stretch = 1, .magnitude = 1};
    if (is_long)
        return read_long_rope(r, err);
    if (r->rope == &r->decoder->local_rope && r->decoder->local_heads.size &&
        !same(type, "default"))
        return ptq_settings_refuse("rope_type", "other than default, in the layers with a window,",
                                   err);
    if (same(type, "proportional") && r->decoder->local_heads.size)
        return read_proportional(r, parameter(r, SHARE, ptq_settings_real(r->settings, SHARE, 1)),
                                 err);
    if (same(type, "llama3"))
        return read_llama3(r, err);
    if (same(type, "yarn"))
        return read_yarn(r, err);
    if (same(type, "linear"))
        r->rope->stretch = parameter(r, "factor", NAN);
    else if (!same(type, "default"))
        return ptq_settings_refuse("rope_type", type, err);
    return PTQ_OK;
}

static ptq_status read_rotated(const reader *r, ptq_decoder *d, ptq_error *err)
{
    const char *const key = SHARE;
    const double share = same(type_of(r), "proportional")
                             ? 1
                             : parameter(r, key, ptq_settings_real(r->settings, key, 1));

    if (share != 1 && !ptq_family_setting(d->family, key))
        return ptq_settings_refuse(key, "other than 1, in this architecture,", err);
    if (!(share <= 1 && share * (double)d->head_size >= 2))
        return ptq_settings_refuse(ptq_settings_key(r->settings, key), "of that size", err);
    d->rotated = (size_t)(share * (double)d->head_size);
    return PTQ_OK;
}

ptq_status ptq_settings_read_rope(ptq_settings s, ptq_decoder *decoder, ptq_arena *arena,
                                  ptq_error *err)
{
    const json_t *older = json_object_get(s.config, "rope_scaling");
    const json_t *newer = ptq_json_get(s.config, "rope_parameters");
    const json_t *full = ptq_json_get(newer, "full_attention");
    const json_t *sliding = ptq_json_get(newer, "sliding_attention");
    const bool by_layer = ptq_family_setting(s.family, "rope_local_base_freq");
    reader r = {s, by_layer ? full : newer, decoder, arena, &decoder->rope};
    double base = ptq_settings_real(s, "rope_theta", 10000);

    if (ptq_json_is_truthy(older)) {
        base = by_layer ? parameter(&r, "rope_theta", base) : base;
        r.parameters = older;
    } else if (!by_layer && (full || sliding)) {
        return ptq_settings_refuse("rope_parameters", "for each type of layer", err);
    }
    if (!r.parameters && ptq_family_setting(s.family, "rope_parameters"))
        return ptq_fail(err, PTQ_ERR_MODEL, "rope_parameters is missing; download the file again");
    PTQ_TRY(read_rotated(&r, decoder, err));
    PTQ_TRY(read_scaling(&r, base, err));
    if (!newer && !r.parameters && decoder->local_heads.size) /* as Gemma 4 assumes */
        PTQ_TRY(read_proportional(&r, 0.25, err));
    if (!by_layer)
        return PTQ_OK;
    r.parameters = sliding;
    r.rope = &decoder->local_rope;
    return read_scaling(&r, ptq_settings_real(s, "rope_local_base_freq", NAN), err);
}
