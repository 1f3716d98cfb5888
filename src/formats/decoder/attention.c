/* The nodes of attention, and of the positions that it needs. */
#include "formats/decoder/builder.h"

#include "graph/decoder_nodes.h"

static size_t count_rotated(const ptq_decoder *d, bool is_local)
{
    return is_local && d->local_heads.size ? d->local_heads.size : d->rotated;
}

static ptq_status new_frequencies(const ptq_builder *b, const ptq_rope *rope, const float *divisors,
                                  ptq_value **value, ptq_error *err)
{
    const size_t pairs = count_rotated(b->decoder, rope == &b->decoder->local_rope) / 2;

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

/* What one block's attention goes by. */
typedef struct attention {
    size_t window;
    ptq_key_heads heads;
    size_t rotated;
    ptq_angles angles;
    ptq_value *queries, *keys, *values, *gates;
} attention;

static ptq_status normalize_heads(ptq_builder *b, const attention *a, ptq_module_role role,
                                  ptq_value **x, ptq_error *err)
{
    if (b->next->role != role || b->decoder->family->normalizes_across_heads)
        return ptq_build_norm(b, role, x, err);
    PTQ_TRY(ptq_build_heads(b, a->heads.size, x, err));
    PTQ_TRY(ptq_build_norm(b, role, x, err));
    return ptq_build_joined(b, x, err);
}

static ptq_status rotate(const ptq_builder *b, const attention *a, size_t heads, ptq_value **x,
                         ptq_error *err)
{
    if (!a->rotated)
        return PTQ_OK;
    PTQ_TRY(ptq_build_node(b, "com.microsoft.RotaryEmbedding",
                           PTQ_VALUES_OF(*x, b->start, a->angles.cosines, a->angles.sines),
                           (*x)->name, ".rotated", x, err));
    if (a->rotated == a->heads.size)
        return PTQ_OK;
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "num_heads", (int64_t)heads, err));
    return ptq_attr_set_int(b->graph->last, "rotary_embedding_dim", (int64_t)a->rotated, err);
}

static ptq_status project_jointly(ptq_builder *b, ptq_value *x, attention *a, ptq_error *err)
{
    const size_t queries = b->decoder->heads * a->heads.size, keys = a->heads.count * a->heads.size;

    PTQ_TRY(ptq_build_linear(b, x, &x, err));
    PTQ_TRY(ptq_build_slice(b, x, 0, queries, ".queries", &a->queries, err));
    PTQ_TRY(ptq_build_slice(b, x, queries, keys, ".keys", &a->keys, err));
    return ptq_build_slice(b, x, queries + keys, keys, ".values", &a->values, err);
}

/* A block that borrows gets no keys or values here. */
static ptq_status project(ptq_builder *b, ptq_value *x, attention *a, ptq_error *err)
{
    if (b->next->role == PTQ_QKV)
        return project_jointly(b, x, a, err);
    PTQ_TRY(ptq_build_linear(b, x, &a->queries, err));
    if (b->next->role == PTQ_KEY)
        PTQ_TRY(ptq_build_linear(b, x, &a->keys, err));
    a->values = a->keys;
    return b->next->role == PTQ_VALUE ? ptq_build_linear(b, x, &a->values, err) : PTQ_OK;
}

static ptq_status split_off_gates(const ptq_builder *b, attention *a, ptq_error *err)
{
    const size_t size = a->heads.size;

    PTQ_TRY(ptq_build_heads(b, 2 * size, &a->queries, err));
    PTQ_TRY(ptq_build_slice(b, a->queries, size, size, ".gates", &a->gates, err));
    PTQ_TRY(ptq_build_slice(b, a->queries, 0, size, ".queries", &a->queries, err));
    return ptq_build_joined(b, &a->gates, err);
}

static ptq_status finish_keys_and_values(ptq_builder *b, attention *a, ptq_error *err)
{
    const bool is_local = a->window;

    if (!a->keys) {
        a->keys = b->last_keys[is_local];
        a->values = b->last_values[is_local];
        return PTQ_OK;
    }
    PTQ_TRY(normalize_heads(b, a, PTQ_KEY_NORM, &a->keys, err));
    PTQ_TRY(rotate(b, a, a->heads.count, &a->keys, err));
    if (b->decoder->family->normalizes_values) {
        PTQ_TRY(ptq_build_heads(b, a->heads.size, &a->values, err));
        PTQ_TRY(ptq_build_plain_norm(b, a->heads.size, &a->values, err));
        PTQ_TRY(ptq_build_joined(b, &a->values, err));
    }
    b->last_keys[is_local] = a->keys;
    b->last_values[is_local] = a->values;
    return PTQ_OK;
}

static ptq_status describe_scores(const ptq_decoder *d, const attention *a, ptq_node *node,
                                  ptq_error *err)
{
    PTQ_TRY(ptq_attr_set_int(node, "is_causal", !d->family->is_encoder, err));
    PTQ_TRY(ptq_attr_set_int(node, "q_num_heads", (int64_t)d->heads, err));
    PTQ_TRY(ptq_attr_set_int(node, "kv_num_heads", (int64_t)a->heads.count, err));
    PTQ_TRY(ptq_attr_set_int(node, "left_window_size", (int64_t)a->window - 1, err));
    if (d->multipliers.attention != 0)
        PTQ_TRY(ptq_attr_set_float(node, "scale", (float)d->multipliers.attention, err));
    return d->score_cap != 0 ? ptq_attr_set_float(node, "softcap", (float)d->score_cap, err)
                             : PTQ_OK;
}

ptq_status ptq_build_attention(ptq_builder *b, ptq_value **x, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    const size_t block = b->next->block, window = ptq_block_window(d, block);
    attention a = {window, ptq_block_heads(d, block), count_rotated(d, window),
                   .angles = window ? b->local_angles : b->angles};
    ptq_value *sinks = NULL;

    PTQ_TRY(project(b, *x, &a, err));
    if (d->family->gates_attention)
        PTQ_TRY(split_off_gates(b, &a, err));
    PTQ_TRY(normalize_heads(b, &a, PTQ_QUERY_NORM, &a.queries, err));
    PTQ_TRY(rotate(b, &a, d->heads, &a.queries, err));
    PTQ_TRY(finish_keys_and_values(b, &a, err));
    if (b->next->role == PTQ_SINKS)
        PTQ_TRY(ptq_build_vector(b, &sinks, err));
    PTQ_TRY(ptq_build_node(b, sinks ? PTQ_SINK_ATTENTION : "Attention",
                           (ptq_value *[]){a.queries, a.keys, a.values, sinks}, sinks ? 4 : 3,
                           b->next->name, a.gates ? ".ungated" : ".input", x, err));
    PTQ_TRY(describe_scores(d, &a, b->graph->last, err));
    if (a.gates)
        PTQ_TRY(ptq_build_gate(b, "Sigmoid", a.gates, b->next->name, ".input", x, err));
    return ptq_build_linear(b, *x, x, err);
}
