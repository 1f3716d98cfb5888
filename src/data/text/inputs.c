#include "data/text/inputs.h"

#include "data/cast.h"
#include "data/text/kv_cache.h"

#include <string.h>

static bool is_called(const ptq_value *input, const char *word)
{
    return strcasestr(input->alias ? input->alias : input->name, word);
}

ptq_token_role ptq_token_role_by_name(const ptq_value *input)
{
    if (is_called(input, "past") && input->has_shape && input->shape.rank > 2)
        return PTQ_TOKEN_CACHE;
    if (is_called(input, "use_cache"))
        return PTQ_TOKEN_CACHE_IS_USED;
    if (is_called(input, "mask"))
        return PTQ_TOKEN_MASK;
    if (is_called(input, "type") || is_called(input, "segment"))
        return PTQ_TOKEN_TYPES;
    return is_called(input, "position") ? PTQ_TOKEN_POSITIONS : PTQ_TOKEN_IDS;
}

static bool is_sequence(const ptq_value *input)
{
    return ptq_dtype_size(input->type) &&
           (!input->has_shape || input->shape.rank == 1 || input->shape.rank == 2);
}

const ptq_value *ptq_token_ids_input(const ptq_values *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const ptq_value *input = inputs->items[i];
        const bool is_wide = input->type == PTQ_I32 || input->type == PTQ_I64;

        if (is_wide && is_sequence(input) && ptq_token_role_by_name(input) == PTQ_TOKEN_IDS &&
            !(input->has_shape && input->shape.rank == 1 && input->shape.dims[0] == 1))
            return input;
    }
    return NULL;
}

static bool is_among(const ptq_values *values, const ptq_value *value)
{
    for (size_t i = 0; i < values->count; i++)
        if (values->items[i] == value)
            return true;
    return false;
}

/* Ids can act as a mask too, where the model compares them with the padding's. */
static ptq_token_role role_of(const ptq_samples_spec *spec, const ptq_value *input)
{
    const ptq_token_role named = ptq_token_role_by_name(input);
    const bool may_mask =
        named == PTQ_TOKEN_MASK || (named == PTQ_TOKEN_IDS && spec->graph->inputs.count > 1 &&
                                    !is_called(input, "ids") && !is_called(input, "token"));

    if (may_mask && is_among(&spec->inverted_masks, input))
        return PTQ_TOKEN_INVERTED_MASK;
    return may_mask && is_among(&spec->masks, input) ? PTQ_TOKEN_MASK : named;
}

static void take_fixed_sizes(ptq_token_inputs *inputs, const ptq_shape *shape)
{
    if (shape->dims[shape->rank - 1] > 0)
        inputs->length = (size_t)shape->dims[shape->rank - 1];
    if (shape->rank == 2 && shape->dims[0] > 0)
        inputs->batch = (size_t)shape->dims[0];
}

ptq_status ptq_token_inputs_plan(const ptq_samples_spec *spec, ptq_arena *arena,
                                 ptq_token_inputs *inputs, ptq_error *err)
{
    const ptq_values *values = &spec->graph->inputs;
    const ptq_value *ids = NULL;

    *inputs = (ptq_token_inputs){.values = values, .batch = 1};
    PTQ_NEW(inputs->roles, arena, values->count, err);
    for (size_t i = 0; i < values->count; i++) {
        const ptq_value *input = values->items[i];
        const ptq_token_role role = inputs->roles[i] = role_of(spec, input);
        const bool is_rows = role < PTQ_TOKEN_CACHE;
        const bool fits = is_rows ? is_sequence(input) && !(role == PTQ_TOKEN_IDS && ids)
                                  : ptq_dtype_size(input->type) &&
                                        (role != PTQ_TOKEN_CACHE || ptq_kv_cache_axis(input));

        if (!fits)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "text fills one input of token ids, and a mask, types and positions, "
                            "but not '%s' %s; set it in calibration.constants, or give arrays",
                            input->name, ptq_shape_print(&input->shape).text);
        if (is_rows && input->has_shape)
            take_fixed_sizes(inputs, &input->shape);
        ids = role == PTQ_TOKEN_IDS ? input : ids;
        inputs->has_mask |= role == PTQ_TOKEN_MASK || role == PTQ_TOKEN_INVERTED_MASK;
    }
    if (!ids)
        return ptq_fail(err, PTQ_ERR_DATA, "no input seems to take token ids; give arrays");
    inputs->has_batch_axis = !ids->has_shape || ids->shape.rank == 2;
    return PTQ_OK;
}

static int64_t entry_at(ptq_token_role role, const ptq_tokenizer_facts *facts,
                        const ptq_tokens *row, size_t length, size_t column)
{
    const size_t before = facts->pads_left ? length - row->count : 0;
    const bool is_real = column >= before && column - before < row->count;
    const ptq_token *token = is_real ? &row->items[column - before] : &facts->padding;

    switch (role) {
    case PTQ_TOKEN_IDS:
        return token->id;
    case PTQ_TOKEN_TYPES:
        return token->type;
    case PTQ_TOKEN_POSITIONS:
        return (int64_t)(column - PTQ_MIN(before, column));
    default:
        return is_real == (role == PTQ_TOKEN_MASK);
    }
}

static ptq_status fill_rows(const ptq_token_inputs *inputs, size_t index,
                            const ptq_tokenizer_facts *facts, const ptq_tokens *rows, size_t length,
                            size_t cached, ptq_arena *arena, ptq_tensor *entries, ptq_error *err)
{
    const ptq_value *input = inputs->values->items[index];
    const ptq_token_role role = inputs->roles[index];
    const size_t first = role == PTQ_TOKEN_MASK || role == PTQ_TOKEN_INVERTED_MASK ? 0 : cached;
    const size_t width = length - first;

    *entries =
        (ptq_tensor){.type = PTQ_I64, .shape = {2, {(int64_t)inputs->batch, (int64_t)width}}};
    if (input->has_shape && input->shape.rank == 1)
        entries->shape = (ptq_shape){1, {(int64_t)width}};
    PTQ_TRY(ptq_tensor_alloc(entries, arena, err));
    for (size_t at = 0, count = ptq_tensor_count(entries); at < count; at++)
        ((int64_t *)entries->data)[at] =
            entry_at(role, facts, &rows[at / width], length, first + at % width);
    return PTQ_OK;
}

ptq_status ptq_token_inputs_fill(const ptq_token_inputs *inputs, const ptq_tokenizer_facts *facts,
                                 const ptq_tokens *rows, size_t length, size_t cached,
                                 ptq_arena *arena, ptq_tensor *tensors, ptq_error *err)
{
    for (size_t i = 0; i < inputs->values->count; i++) {
        const ptq_value *input = inputs->values->items[i];
        ptq_tensor entries = {.type = PTQ_I64, .shape = {PTQ_MIN(input->shape.rank, 1), {1}}};

        if (inputs->roles[i] == PTQ_TOKEN_CACHE) {
            PTQ_TRY(ptq_kv_cache_empty(input, inputs->batch, arena, &tensors[i], err));
            continue;
        }
        if (inputs->roles[i] == PTQ_TOKEN_CACHE_IS_USED) {
            PTQ_TRY(ptq_tensor_alloc(&entries, arena, err));
            *(int64_t *)entries.data = cached > 0;
        } else {
            PTQ_TRY(fill_rows(inputs, i, facts, rows, length, cached, arena, &entries, err));
        }
        PTQ_TRY_AT(ptq_cast(&entries, input->type, arena, &tensors[i], err), err, "input '%s'",
                   input->name);
    }
    return PTQ_OK;
}
