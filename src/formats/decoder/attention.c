/* The nodes of attention, and of the positions that it needs. */
#include "formats/decoder/builder.h"

#include "graph/decoder_nodes.h"

static ptq_status new_frequencies(const ptq_builder *b, const ptq_rope *rope, const float *divisors,
                                  ptq_value **value, ptq_error *err)
{
    const size_t pairs = b->decoder->rotated / 2;

    PTQ_TRY(ptq_build_constant(b, "frequencies", PTQ_F32, (ptq_shape){1, {(int64_t)pairs}}, value,
                               err));
    ptq_rope_frequencies(rope, divisors, pairs, (*value)->constant->data);
    return PTQ_OK;
}

static ptq_status choose_frequencies(const ptq_builder *b, const ptq_rope *rope, ptq_value *length,
                                     ptq_value **frequencies, ptq_error *err)
{
    ptq_value *slower, *original, *is_long;

    PTQ_TRY(new_frequencies(b, rope, rope->divisors, frequencies, err));
    if (!rope->long_divisors)
        return PTQ_OK;
    PTQ_TRY(new_frequencies(b, rope, rope->long_divisors, &slower, err));
    PTQ_TRY(ptq_build_ints(b, (int64_t[]){(int64_t)rope->original_context}, 0, &original, err));
    PTQ_TRY(ptq_build_node(b, "Greater", PTQ_VALUES_OF(length, original), "is_long", "", &is_long,
                           err));
    return ptq_build_node(b, "Where", PTQ_VALUES_OF(is_long, slower, *frequencies), "frequencies",
                          "", frequencies, err);
}

static ptq_status add_angles(const ptq_builder *b, const ptq_rope *rope, ptq_value *column,
                             ptq_value *frequencies, ptq_angles *angles, ptq_error *err)
{
    ptq_value *x;

    PTQ_TRY(ptq_build_node(b, "Mul", PTQ_VALUES_OF(column, frequencies), "angles", "", &x, err));
    PTQ_TRY(ptq_build_node(b, "Cos", PTQ_VALUES_OF(x), "cosines", "", &angles->cosines, err));
    PTQ_TRY(ptq_build_node(b, "Sin", PTQ_VALUES_OF(x), "sines", "", &angles->sines, err));
    PTQ_TRY(ptq_build_multiply(b, rope->magnitude, &angles->cosines, err));
    return ptq_build_multiply(b, rope->magnitude, &angles->sines, err);
}

/* The angles follow from the number of tokens, so no table for the whole context is needed. */
ptq_status ptq_build_positions(ptq_builder *b, ptq_value *tokens, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    ptq_value *one, *x, *length, *frequencies;

    PTQ_TRY(ptq_build_ints(b, (int64_t[]){0}, 0, &b->start, err));
    PTQ_TRY(ptq_build_ints(b, (int64_t[]){1}, 0, &one, err));
    PTQ_TRY(ptq_build_node(b, "Shape", PTQ_VALUES_OF(tokens), "shape", "", &x, err));
    PTQ_TRY(ptq_build_node(b, "Gather", PTQ_VALUES_OF(x, one), "length", "", &length, err));
    PTQ_TRY(
        ptq_build_node(b, "Range", PTQ_VALUES_OF(b->start, length, one), "positions", "", &x, err));
    b->positions = x;
    if (!d->rotated)
        return PTQ_OK;
    PTQ_TRY(ptq_build_reshape(b, (ptq_ints){(int64_t[]){-1, 1}, 2}, ".column", &x, err));
    PTQ_TRY(ptq_build_node(b, "Cast", PTQ_VALUES_OF(x), x->name, ".float", &x, err));
    PTQ_TRY(
        ptq_attr_set(b->graph->last, (ptq_attribute){"to", PTQ_ATTR_TYPE, .type = PTQ_F32}, err));
    PTQ_TRY(choose_frequencies(b, &d->rope, length, &frequencies, err));
    PTQ_TRY(add_angles(b, &d->rope, x, frequencies, &b->angles, err));
    b->local_angles = b->angles;
    if (!d->window.length || !d->family->has_local_rope)
        return PTQ_OK;
    PTQ_TRY(choose_frequencies(b, &d->local_rope, length, &frequencies, err));
    return add_angles(b, &d->local_rope, x, frequencies, &b->local_angles, err);
}

static ptq_status normalize_heads(ptq_builder *b, ptq_module_role role, ptq_value **x,
                                  ptq_error *err)
{
    const int64_t apart[] = {0, 0, -1, (int64_t)b->decoder->head_size}, joined[] = {0, 0, -1};

    if (b->next->role != role || b->decoder->family->normalizes_across_heads)
        return ptq_build_norm(b, role, x, err);
    PTQ_TRY(ptq_build_reshape(b, (ptq_ints){apart, PTQ_COUNT(apart)}, ".heads", x, err));
    PTQ_TRY(ptq_build_norm(b, role, x, err));
    return ptq_build_reshape(b, (ptq_ints){joined, PTQ_COUNT(joined)}, ".joined", x, err);
}

static ptq_status rotate(const ptq_builder *b, ptq_angles angles, size_t heads, ptq_value **x,
                         ptq_error *err)
{
    const ptq_decoder *d = b->decoder;

    if (!d->rotated)
        return PTQ_OK;
    PTQ_TRY(ptq_build_node(b, "com.microsoft.RotaryEmbedding",
                           PTQ_VALUES_OF(*x, b->start, angles.cosines, angles.sines), (*x)->name,
                           ".rotated", x, err));
    if (d->rotated == d->head_size)
        return PTQ_OK;
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "num_heads", (int64_t)heads, err));
    return ptq_attr_set_int(b->graph->last, "rotary_embedding_dim", (int64_t)d->rotated, err);
}

/* Gives the queries, the keys and the values. */
static ptq_status project(ptq_builder *b, ptq_value *x, ptq_value **parts, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    const size_t queries = d->heads * d->head_size, keys = d->key_heads * d->head_size;

    if (b->next->role != PTQ_QKV) {
        for (size_t i = 0; i < 3; i++)
            PTQ_TRY(ptq_build_linear(b, x, &parts[i], err));
        return PTQ_OK;
    }
    PTQ_TRY(ptq_build_linear(b, x, &x, err));
    PTQ_TRY(ptq_build_slice(b, x, 0, queries, ".queries", &parts[0], err));
    PTQ_TRY(ptq_build_slice(b, x, queries, keys, ".keys", &parts[1], err));
    return ptq_build_slice(b, x, queries + keys, keys, ".values", &parts[2], err);
}

static ptq_status describe_scores(const ptq_decoder *d, size_t window, ptq_node *node,
                                  ptq_error *err)
{
    PTQ_TRY(ptq_attr_set_int(node, "is_causal", !d->family->is_encoder, err));
    PTQ_TRY(ptq_attr_set_int(node, "q_num_heads", (int64_t)d->heads, err));
    PTQ_TRY(ptq_attr_set_int(node, "kv_num_heads", (int64_t)d->key_heads, err));
    PTQ_TRY(ptq_attr_set_int(node, "left_window_size", (int64_t)window - 1, err));
    if (d->multipliers.attention != 0)
        PTQ_TRY(ptq_attr_set_float(node, "scale", (float)d->multipliers.attention, err));
    return d->score_cap != 0 ? ptq_attr_set_float(node, "softcap", (float)d->score_cap, err)
                             : PTQ_OK;
}

ptq_status ptq_build_attention(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    const size_t window = ptq_block_window(d, b->next->block);
    const ptq_angles angles = window ? b->local_angles : b->angles;
    const bool has_sinks = ptq_family_has(d->family, PTQ_SINKS);
    ptq_value *inputs[4];

    PTQ_TRY(project(b, *x, inputs, err));
    PTQ_TRY(normalize_heads(b, PTQ_QUERY_NORM, &inputs[0], err));
    PTQ_TRY(rotate(b, angles, d->heads, &inputs[0], err));
    PTQ_TRY(normalize_heads(b, PTQ_KEY_NORM, &inputs[1], err));
    PTQ_TRY(rotate(b, angles, d->key_heads, &inputs[1], err));
    if (has_sinks)
        PTQ_TRY(ptq_build_sinks(b, &inputs[3], err));
    PTQ_TRY(ptq_build_node(b, has_sinks ? PTQ_SINK_ATTENTION : "Attention", inputs,
                           has_sinks ? 4 : 3, b->next->name, ".input", x, err));
    PTQ_TRY(describe_scores(d, window, b->graph->last, err));
    return ptq_build_linear(b, *x, x, err);
}
