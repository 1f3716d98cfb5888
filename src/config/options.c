#include "config/options.h"

#include "config/keys.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *const ptq_output_kind_names[] = {"auto",      "classes", "scores", "boxes", "mask",
                                             "embedding", "signal",  "tokens", NULL};

#define NAMES(constant, name, unit, ...) {#name, "baseline." #name, "floor." #name, PTQ_IN_##unit},
const ptq_figure_name ptq_figure_names[] = {PTQ_FIGURES(NAMES)};

ptq_options ptq_options_default(void)
{
    ptq_options options = {
        .scheme.weights.block_size = 32,
        .calibration.percentile = 99.99,
        .images = {.pad = 114, .divide = 1},
        .report.pictures = 6,
    };

    for (const ptq_key *key = ptq_keys; key->name; key++)
        if ((key->kind == PTQ_KEY_REAL || key->kind == PTQ_KEY_BYTES) &&
            (ptq_key_in_section(key, "check") || ptq_key_in_section(key, "budget")))
            *(double *)((char *)&options + key->offset) = NAN;
    return options;
}

void ptq_options_free(ptq_options *options)
{
    ptq_arena_free(&options->arena);
    *options = ptq_options_default();
}

bool ptq_options_have_budget(const ptq_options *options)
{
    return !isnan(options->budget.size) || !isnan(options->budget.bits_per_weight);
}

bool ptq_options_name(const ptq_options *options, const char *key)
{
    return (options->named | options->given) & ptq_key_bit(ptq_key_find(key, true));
}

bool ptq_options_are_auto(const ptq_options *options)
{
    return !options->named && !ptq_options_have_budget(options);
}

double ptq_required_of(const ptq_options *options, const char *output, ptq_output_figure figure)
{
    const ptq_requirements *require = &options->check.require;
    double least = require->figures[figure];

    for (size_t i = 0; i < require->outputs.count; i++)
        if (require->outputs.items[i].figure == figure &&
            strcmp(require->outputs.items[i].output, output) == 0)
            least = require->outputs.items[i].least;
    return least;
}

ptq_status ptq_options_require_paths(const ptq_options *options, ptq_error *err)
{
    const char *missing = !options->model ? "model" : !options->output ? "output" : NULL;

    if (!missing)
        return PTQ_OK;
    if (!options->source)
        return ptq_fail(err, PTQ_ERR_CONFIG, "'%s' is not set; give its path", missing);
    return ptq_fail(err, PTQ_ERR_CONFIG, "%s: '%s' is missing; add a line such as '%s: %s'",
                    options->source, missing, missing, ptq_key_find(missing, false)->example);
}

ptq_output_setting ptq_options_of_output(const ptq_options *options, const char *name)
{
    ptq_output_setting all = {name, .axis = PTQ_NO_AXIS, .threshold = NAN};

    for (size_t i = 0; i < options->outputs.count; i++) {
        const ptq_output_setting *one = &options->outputs.items[i];

        if (strcmp(one->name, name) == 0)
            all = *one;
    }
    return all;
}

void ptq_rule_apply(const ptq_rule *rule, ptq_scheme *scheme)
{
    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (key->owner == PTQ_OF_SCHEME && rule->given & ptq_key_bit(key))
            ptq_key_copy(key, scheme, &rule->scheme);
}

const char *ptq_weight_type_name(ptq_weight_type type)
{
    return ptq_key_find("weights.type", true)->choices[type];
}

unsigned ptq_weight_bits(ptq_weight_type type)
{
    const char *name = ptq_weight_type_name(type);

    return (unsigned)strtoul(name + strcspn(name, "123456789"), NULL, 10);
}

ptq_weight_type ptq_weight_type_named(const char *name)
{
    const char *const *names = ptq_key_find("weights.type", true)->choices;
    ptq_weight_type type = PTQ_WEIGHTS_INT8;

    while (strcmp(names[type], name) != 0)
        type++;
    return type;
}

bool ptq_same_weights(const ptq_scheme *a, const ptq_scheme *b)
{
    return a->weights.type == b->weights.type && a->weights.granularity == b->weights.granularity &&
           a->weights.block_size == b->weights.block_size &&
           a->weights.symmetric == b->weights.symmetric;
}
