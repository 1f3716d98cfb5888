/* The keys of config.json by which one block differs from another. */
#include "formats/safetensors/settings.h"

#include <stdlib.h>
#include <string.h>

#define OVERRIDES "per_layer_config"

static ptq_status read_overrides(const json_t *overrides, ptq_key_heads *heads, ptq_error *err)
{
    const char *key;
    json_t *value;

    json_object_foreach((json_t *)overrides, key, value)
    {
        size_t *size = strcmp(key, "head_dim") == 0              ? &heads->size
                       : strcmp(key, "num_key_value_heads") == 0 ? &heads->count
                                                                 : NULL;

        if (!size)
            return ptq_settings_refuse(key, "in " OVERRIDES, err);
        *size = ptq_json_count(value);
    }
    return PTQ_OK;
}

/* It has an entry for each block that differs, under that block's number. */
static ptq_status read_listed_heads(const json_t *listed, const ptq_decoder *d,
                                    ptq_key_heads *global, ptq_error *err)
{
    size_t wanted = 0, found = 0;
    const char *number;
    json_t *overrides;

    json_object_foreach((json_t *)listed, number, overrides)
    {
        const size_t block = strtoul(number, NULL, 10);
        ptq_key_heads own = d->local_heads;

        PTQ_TRY(read_overrides(overrides, &own, err));
        if (block >= d->blocks || ptq_block_window(d, block))
            return ptq_settings_refuse(OVERRIDES, "for other layers than those with full_attention",
                                       err);
        if (found++ && (own.count != global->count || own.size != global->size))
            return ptq_settings_refuse(OVERRIDES,
                                       "that differs among the layers with full_attention", err);
        *global = own;
    }
    for (size_t block = 0; block < d->blocks && wanted <= found; block++)
        wanted += !ptq_block_window(d, block);
    if (found && found != wanted)
        return ptq_settings_refuse(OVERRIDES, "for only some of the layers with full_attention",
                                   err);
    return PTQ_OK;
}

/* The usual keys hold for the blocks with a window. */
static ptq_status read_heads(ptq_settings s, ptq_decoder *d, ptq_error *err)
{
    const json_t *listed = json_object_get(s.config, OVERRIDES);
    ptq_key_heads global = {d->key_heads, d->head_size};

    d->local_heads = global;
    d->keys_are_values = ptq_settings_flag(s, "attention_k_eq_v");
    if (listed)
        PTQ_TRY(read_listed_heads(listed, d, &global, err));
    else
        PTQ_TRY(ptq_settings_size(s, "global_head_dim", 0, &global.size, err));
    if (!listed && d->keys_are_values)
        PTQ_TRY(
            ptq_settings_size(s, "num_global_key_value_heads", global.count, &global.count, err));
    d->key_heads = global.count;
    d->head_size = global.size;
    return PTQ_OK;
}

/* Of a key that may be 0 or null for none. */
static ptq_status read_count(ptq_settings s, const char *key, size_t *count, ptq_error *err)
{
    return ptq_settings_option(s, key) != 0 ? ptq_settings_size(s, key, 0, count, err) : PTQ_OK;
}

static ptq_status read_linear(ptq_settings s, ptq_linear_blocks *linear, ptq_error *err)
{
    PTQ_TRY(ptq_settings_size(s, "linear_num_key_heads", 0, &linear->keys.count, err));
    PTQ_TRY(ptq_settings_size(s, "linear_key_head_dim", 0, &linear->keys.size, err));
    PTQ_TRY(ptq_settings_size(s, "linear_num_value_heads", 0, &linear->values.count, err));
    PTQ_TRY(ptq_settings_size(s, "linear_value_head_dim", 0, &linear->values.size, err));
    PTQ_TRY(ptq_settings_size(s, "linear_conv_kernel_dim", 0, &linear->taps, err));
    return linear->listed
               ? PTQ_OK
               : ptq_settings_size(s, "full_attention_interval", 0, &linear->period, err);
}

ptq_status ptq_settings_read_blocks(ptq_settings s, ptq_decoder *d, ptq_error *err)
{
    const char *const rows = "vocab_size_per_layer_input";

    if (ptq_family_has(s.family, PTQ_LINEAR_QKV))
        PTQ_TRY(read_linear(s, &d->linear, err));
    if (!ptq_family_setting(s.family, "global_head_dim"))
        return ptq_json_is_truthy(json_object_get(s.config, OVERRIDES))
                   ? ptq_settings_refuse(OVERRIDES, "with any setting", err)
                   : PTQ_OK;
    if (ptq_json_says(s.config, "use_bidirectional_attention", "all"))
        return ptq_settings_refuse("use_bidirectional_attention", "all", err);
    PTQ_TRY(read_heads(s, d, err));
    PTQ_TRY(read_count(s, "num_kv_shared_layers", &d->borrowing_blocks, err));
    d->borrowers_are_wide = ptq_settings_flag(s, "use_double_wide_mlp");
    PTQ_TRY(read_count(s, "hidden_size_per_layer_input", &d->block_input_width, err));
    if (d->block_input_width &&
        ptq_settings_real(s, rows, (double)d->vocabulary) != (double)d->vocabulary)
        return ptq_settings_refuse(rows, "other than vocab_size", err);
    return PTQ_OK;
}
