#include "formats/gguf/block_keys.h"

#include <stdio.h>

#define WINDOWS "attention.sliding_window_pattern"
#define KEY_HEADS "attention.head_count_kv"
#define MLP_WIDTH "feed_forward_length"
#define BORROWERS "attention.shared_kv_layers"
#define PERIOD "full_attention_interval"
#define INPUT_WIDTH "embedding_length_per_layer_input"

static double number_for(const ptq_gguf *gguf, const ptq_decoder *d, const char *name, size_t block,
                         double fallback)
{
    const char *prefix = d->family->gguf.architecture;
    const ptq_gguf_list list = ptq_gguf_list_of(gguf, prefix, name);
    const double for_all = ptq_gguf_number(gguf, prefix, name, fallback);

    return d->family->gguf.lists_blocks ? ptq_gguf_list_number(&list, block, for_all) : for_all;
}

ptq_status ptq_gguf_read_size(const ptq_gguf *gguf, const ptq_decoder *d, const char *name,
                              size_t block, size_t fallback, size_t *size, ptq_error *err)
{
    const double value = number_for(gguf, d, name, block, (double)fallback);

    if (!(value >= 1 && value <= INT32_MAX))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "%s.%s is missing or impossible; convert the model anew",
                        d->family->gguf.architecture, name);
    *size = (size_t)value;
    return PTQ_OK;
}

/* Of a key that may be 0 or missing for none. */
static ptq_status read_count(const ptq_gguf *gguf, const ptq_decoder *d, const char *name,
                             size_t *count, ptq_error *err)
{
    return number_for(gguf, d, name, 0, 0) != 0
               ? ptq_gguf_read_size(gguf, d, name, 0, 0, count, err)
               : PTQ_OK;
}

static ptq_status read_windows(const ptq_gguf *gguf, ptq_decoder *d, ptq_arena *arena,
                               ptq_error *err)
{
    const ptq_gguf_list list = ptq_gguf_list_of(gguf, d->family->gguf.architecture, WINDOWS);
    bool *listed;

    if (list.count != d->blocks)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        WINDOWS " does not list each block; convert the model anew");
    PTQ_NEW(listed, arena, d->blocks, err);
    for (size_t block = 0; block < d->blocks; block++)
        listed[block] = ptq_gguf_list_number(&list, block, 0) != 0;
    d->window.listed = listed;
    return PTQ_OK;
}

/* Each block speaks for all of its kind. Where they disagree, some tensor will not fit. */
static ptq_status read_block(const ptq_gguf *gguf, ptq_decoder *d, size_t block, ptq_error *err)
{
    const bool is_local = ptq_block_window(d, block);
    char values[48];

    snprintf(values, sizeof values, "blk.%zu.attn_v", block);
    d->keys_are_values |= !is_local && !ptq_block_borrows(d, block) &&
                          !ptq_tensor_set_take(&gguf->tensors, values, ".weight");
    d->borrowers_are_wide |=
        number_for(gguf, d, MLP_WIDTH, block, 0) > number_for(gguf, d, MLP_WIDTH, 0, 0);
    return ptq_gguf_read_size(gguf, d, KEY_HEADS, block, d->heads,
                              is_local ? &d->local_heads.count : &d->key_heads, err);
}

static ptq_status read_linear(const ptq_gguf *gguf, ptq_decoder *d, ptq_error *err)
{
    ptq_linear_blocks *linear = &d->linear;

    if (number_for(gguf, d, "nextn_predict_layers", 0, 0) != 0)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "nextn_predict_layers is not supported; start from the checkpoint's "
                        "folder, or convert that with --no-mtp");
    PTQ_TRY(ptq_gguf_read_size(gguf, d, "ssm.group_count", 0, 0, &linear->keys.count, err));
    PTQ_TRY(ptq_gguf_read_size(gguf, d, "ssm.state_size", 0, 0, &linear->keys.size, err));
    PTQ_TRY(ptq_gguf_read_size(gguf, d, "ssm.time_step_rank", 0, 0, &linear->values.count, err));
    PTQ_TRY(ptq_gguf_read_size(gguf, d, "ssm.conv_kernel", 0, 0, &linear->taps, err));
    linear->values.size = linear->keys.size;
    linear->has_gguf_columns = true;
    return ptq_gguf_read_size(gguf, d, PERIOD, 0,
                              (size_t)ptq_family_setting(d->family, PERIOD)->fallback,
                              &linear->period, err);
}

ptq_status ptq_gguf_read_blocks(const ptq_gguf *gguf, ptq_decoder *d, ptq_arena *arena,
                                ptq_error *err)
{
    if (ptq_family_has(d->family, PTQ_LINEAR_QKV))
        return read_linear(gguf, d, err);
    if (!d->family->gguf.lists_blocks)
        return PTQ_OK;
    PTQ_TRY(read_windows(gguf, d, arena, err));
    PTQ_TRY(read_count(gguf, d, BORROWERS, &d->borrowing_blocks, err));
    PTQ_TRY(read_count(gguf, d, INPUT_WIDTH, &d->block_input_width, err));
    PTQ_TRY(
        ptq_gguf_read_size(gguf, d, "attention.key_length_swa", 0, 0, &d->local_heads.size, err));
    for (size_t block = 0; block < d->blocks; block++)
        PTQ_TRY(read_block(gguf, d, block, err));
    if (number_for(gguf, d, "rope.dimension_count_swa", 0, 0) != (double)d->local_heads.size)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "a rope.dimension_count_swa other than the heads' size is not supported");
    if (ptq_gguf_unsupported_blocks(d))
        return ptq_fail(err, PTQ_ERR_MODEL, "%s is not supported", ptq_gguf_unsupported_blocks(d));
    return PTQ_OK;
}

static size_t count_key_heads(const ptq_decoder *d, size_t block)
{
    return ptq_block_heads(d, block).count;
}

static size_t mlp_width(const ptq_decoder *d, size_t block)
{
    return ptq_block_mlp_width(d, block) ? ptq_block_mlp_width(d, block) : d->mlp_width;
}

/* A list only where they differ. */
static void put_sizes(ptq_gguf_keys *keys, const ptq_decoder *d, const char *name,
                      size_t (*size_of)(const ptq_decoder *d, size_t block))
{
    size_t alike = 1;

    while (alike < d->blocks && size_of(d, alike) == size_of(d, 0))
        alike++;
    if (alike == d->blocks) {
        ptq_gguf_put_count(keys, name, size_of(d, 0));
        return;
    }
    ptq_gguf_put_list(keys, name, PTQ_GGUF_I32, d->blocks);
    for (size_t block = 0; block < d->blocks; block++)
        ptq_buffer_append(&keys->bytes, &(int32_t){(int32_t)size_of(d, block)}, sizeof(int32_t));
}

/* The blocks up to the first with full attention, and that one. */
static size_t find_period(const ptq_decoder *d)
{
    size_t block = 0;

    while (block < d->blocks && ptq_block_is_linear(d, block))
        block++;
    return block + 1;
}

static void put_linear(ptq_gguf_keys *keys, const ptq_decoder *d)
{
    const ptq_linear_blocks *linear = &d->linear;

    ptq_gguf_put_count(keys, "ssm.group_count", linear->keys.count);
    ptq_gguf_put_count(keys, "ssm.state_size", linear->keys.size);
    ptq_gguf_put_count(keys, "ssm.time_step_rank", linear->values.count);
    ptq_gguf_put_count(keys, "ssm.inner_size", linear->values.count * linear->values.size);
    ptq_gguf_put_count(keys, "ssm.conv_kernel", linear->taps);
    ptq_gguf_put_count(keys, PERIOD, find_period(d));
}

void ptq_gguf_put_blocks(ptq_gguf_keys *keys, const ptq_decoder *d)
{
    put_sizes(keys, d, MLP_WIDTH, mlp_width);
    put_sizes(keys, d, KEY_HEADS, count_key_heads);
    if (d->linear.taps)
        put_linear(keys, d);
    if (!d->family->gguf.lists_blocks)
        return;
    ptq_gguf_put_count(keys, "attention.key_length_swa", d->local_heads.size);
    ptq_gguf_put_count(keys, "attention.value_length_swa", d->local_heads.size);
    ptq_gguf_put_count(keys, "rope.dimension_count_swa", d->local_heads.size);
    ptq_gguf_put_count(keys, BORROWERS, d->borrowing_blocks);
    ptq_gguf_put_count(keys, INPUT_WIDTH, d->block_input_width);
    ptq_gguf_put_list(keys, WINDOWS, PTQ_GGUF_BOOL, d->blocks);
    for (size_t block = 0; block < d->blocks; block++)
        ptq_buffer_append(&keys->bytes, &(uint8_t){ptq_block_window(d, block) > 0}, 1);
}

static bool has_even_period(const ptq_decoder *d)
{
    const size_t period = find_period(d);

    for (size_t block = 0; block < d->blocks; block++)
        if (ptq_block_is_linear(d, block) == ((block + 1) % period == 0))
            return false;
    return period > 1 && period <= d->blocks;
}

const char *ptq_gguf_unsupported_blocks(const ptq_decoder *d)
{
    const size_t lenders = d->blocks - PTQ_MIN(d->borrowing_blocks, d->blocks);

    if (d->linear.taps && !has_even_period(d))
        return "layer_types other than linear_attention with full_attention at even intervals";
    if (d->linear.keys.size != d->linear.values.size)
        return "a linear_value_head_dim other than linear_key_head_dim";
    /* llama.cpp lends the keys of the last two blocks that have any, whatever their windows. */
    if (d->borrowing_blocks &&
        (lenders < 2 || !ptq_block_window(d, lenders - 2) || ptq_block_window(d, lenders - 1)))
        return "num_kv_shared_layers that do not follow a sliding_attention and a full_attention";
    return NULL;
}
