#include "config/fingerprint.h"

static void add_rules(const ptq_options *options, ptq_digest *digest);
static void add_output_settings(const ptq_options *options, ptq_digest *digest);

void ptq_pairs_digest(const ptq_name_pairs *pairs, ptq_digest *digest)
{
    for (size_t i = 0; i < pairs->count; i++) {
        ptq_digest_add_text(digest, pairs->items[i].name);
        ptq_digest_add_text(digest, pairs->items[i].value);
    }
}

static void add_constants(const ptq_constant_inputs *constants, ptq_digest *digest)
{
    for (size_t i = 0; i < constants->count; i++) {
        const ptq_constant_input *one = &constants->items[i];

        ptq_digest_add_text(digest, one->name);
        ptq_digest_add_number(digest, one->is_list);
        ptq_digest_add(digest, one->numbers.items, one->numbers.count * sizeof(double));
    }
}

static void add_output_requirements(const ptq_options *options, ptq_digest *digest)
{
    for (size_t i = 0; i < options->check.require.outputs.count; i++) {
        const ptq_output_requirement *one = &options->check.require.outputs.items[i];

        ptq_digest_add_text(digest, one->output);
        ptq_digest_add_number(digest, one->figure);
        ptq_digest_add(digest, &one->least, sizeof one->least);
    }
}

/* No default case: a new kind that holds pointers must not be taken for plain bytes. */
static void add_value(const ptq_key *key, const void *owner, ptq_digest *digest)
{
    const void *field = (const char *)owner + key->offset;

    switch (key->kind) {
    case PTQ_KEY_PATH:
    case PTQ_KEY_TEXT:
    case PTQ_KEY_LABELS:
        ptq_digest_add_text(digest, *(const char *const *)field);
        break;
    case PTQ_KEY_CHOICE:
    case PTQ_KEY_TARGETS: /* a job has one */
    case PTQ_KEY_FLAG:
    case PTQ_KEY_COUNT:
    case PTQ_KEY_REAL:
    case PTQ_KEY_BYTES:
    case PTQ_KEY_SIDES:
    case PTQ_KEY_CHANNELS:
        ptq_digest_add(digest, field, key->size);
        break;
    case PTQ_KEY_RULES:
        add_rules(owner, digest);
        break;
    case PTQ_KEY_PAIRS:
        ptq_pairs_digest(field, digest);
        break;
    case PTQ_KEY_CONSTANTS:
        add_constants(field, digest);
        break;
    case PTQ_KEY_OUTPUTS:
        add_output_requirements(owner, digest);
        break;
    case PTQ_KEY_KINDS:
        add_output_settings(owner, digest);
        break;
    }
}

static void add_output_settings(const ptq_options *options, ptq_digest *digest)
{
    for (size_t i = 0; i < options->outputs.count; i++) {
        ptq_digest_add_text(digest, options->outputs.items[i].name);
        for (const ptq_key *key = ptq_output_keys; key->name; key++)
            add_value(key, &options->outputs.items[i], digest);
    }
}

static void add_rules(const ptq_options *options, ptq_digest *digest)
{
    ptq_digest_add_number(digest, options->rules.count);
    for (size_t i = 0; i < options->rules.count; i++) {
        const ptq_rule *rule = &options->rules.items[i];

        ptq_digest_add_number(digest, rule->given);
        for (const ptq_key *key = ptq_keys; key->name; key++)
            if (ptq_key_allowed(key, true))
                add_value(key, key->owner == PTQ_OF_SCHEME ? (const void *)&rule->scheme : rule,
                          digest);
    }
}

void ptq_key_digest(const ptq_key *key, const ptq_options *options, ptq_digest *digest)
{
    add_value(key, key->owner == PTQ_OF_SCHEME ? (const void *)&options->scheme : options, digest);
    if (key->owner == PTQ_OF_SCHEME)
        ptq_digest_add_number(digest, (options->named | options->given) & ptq_key_bit(key));
}
