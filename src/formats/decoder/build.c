/* The decoder's graph. A module's node has the module's name, and points at it as its source. */
#include "formats/decoder/decoder.h"

#include "graph/qdq.h"
#include "graph/qmatrix_node.h"
#include "tensor/convert.h"

#include <math.h>

typedef struct builder {
    const ptq_decoder *decoder;
    ptq_graph *graph;
    const ptq_module *next; /* modules are used in the order of their list */
    ptq_value *embedding, *start, *cosines, *sines;
} builder;

#define INPUTS(...) \
    (ptq_value *[]){__VA_ARGS__}, sizeof((ptq_value *[]){__VA_ARGS__}) / sizeof(ptq_value *)

/* Appends a node, whose result is named `stem` + `suffix`. */
static ptq_status add(const builder *b, const char *op, ptq_value *const *inputs, size_t count,
                      const char *stem, const char *suffix, ptq_value **result, ptq_error *err)
{
    PTQ_TRY(ptq_value_derive(b->graph, stem, suffix, result, err));
    return ptq_node_insert_call(b->graph, NULL, op, inputs, count, *result, NULL, err);
}

/* A constant of zeros, to be filled in. */
static ptq_status new_constant(const builder *b, const char *name, ptq_dtype type, ptq_shape shape,
                               ptq_value **value, ptq_error *err)
{
    ptq_tensor tensor = {.type = type, .shape = shape};

    PTQ_TRY(ptq_tensor_alloc(&tensor, b->graph->arena, err));
    return ptq_constant_derive(b->graph, name, "", &tensor, value, err);
}

/* A list, or with a count of 0 a scalar. */
static ptq_status new_ints(const builder *b, const int64_t *items, size_t count, ptq_value **value,
                           ptq_error *err)
{
    PTQ_TRY(
        new_constant(b, "numbers", PTQ_I64, (ptq_shape){count > 0, {(int64_t)count}}, value, err));
    ptq_convert((*value)->constant->data, PTQ_I64, items, PTQ_I64, PTQ_MAX(count, 1));
    return PTQ_OK;
}

/* Vectors are small, and are kept as the float32 that everything computes in. */
static ptq_status new_vector(const builder *b, const char *stem, const char *suffix,
                             const ptq_tensor *stored, ptq_value **value, ptq_error *err)
{
    ptq_tensor floats = {.type = PTQ_F32, .shape = stored->shape};

    PTQ_TRY(ptq_tensor_alloc(&floats, b->graph->arena, err));
    ptq_convert(floats.data, PTQ_F32, stored->data, stored->type, ptq_tensor_count(stored));
    ptq_tensor_release(stored);
    return ptq_constant_derive(b->graph, stem, suffix, &floats, value, err);
}

static ptq_status multiply(const builder *b, double multiplier, ptq_value **x, ptq_error *err)
{
    ptq_value *constant;

    if (multiplier == 0 || multiplier == 1)
        return PTQ_OK;
    PTQ_TRY(new_constant(b, "multiplier", PTQ_F32, (ptq_shape){0}, &constant, err));
    *(float *)constant->constant->data = (float)multiplier;
    return add(b, "Mul", INPUTS(*x, constant), (*x)->name, ".scaled", x, err);
}

ptq_status ptq_decoder_matrix(ptq_graph *graph, const ptq_module *module, ptq_value **value,
                              ptq_error *err)
{
    ptq_tensor matrix = module->weights;

    PTQ_TRY(ptq_value_derive(graph, module->name, ".weight", value, err));
    if (!matrix.type)
        return PTQ_OK;
    if (ptq_tensor_bytes(&matrix) < PTQ_SMALLEST_MAPPED) {
        matrix.data = ptq_arena_copy(graph->arena, matrix.data, ptq_tensor_bytes(&matrix));
        matrix.mapped = false;
        PTQ_TRY_MEMORY(matrix.data, err);
    }
    return ptq_value_set_constant(graph, *value, &matrix, err);
}

/* Makes the last node the module's. */
static ptq_status adopt(const builder *b, const ptq_module *module, ptq_error *err)
{
    ptq_node *node = b->graph->last;

    node->name = module->name;
    node->source = module;
    return module->quantized.rows ? ptq_qmatrix_apply(node, &module->quantized, err) : PTQ_OK;
}

static ptq_status restore_order(const builder *b, const ptq_module *module, ptq_value **x,
                                ptq_error *err)
{
    ptq_value *places;

    PTQ_TRY(
        new_constant(b, "places", PTQ_I32, (ptq_shape){1, {(int64_t)module->rows}}, &places, err));
    for (size_t place = 0; place < module->rows; place++)
        ((int32_t *)places->constant->data)[ptq_interleaved_row(b->decoder, place)] =
            (int32_t)place;
    PTQ_TRY(add(b, "Gather", INPUTS(*x, places), module->name, ".output", x, err));
    return ptq_attr_set_int(b->graph->last, "axis", -1, err);
}

static ptq_status add_linear(builder *b, ptq_value *x, ptq_value **y, ptq_error *err)
{
    const ptq_module *module = b->next++;
    const bool is_head = module->role == PTQ_HEAD;
    const bool interleaved =
        b->decoder->interleaved && (module->role == PTQ_QUERY || module->role == PTQ_KEY);
    const char *suffix = interleaved ? ".interleaved" : ".output";
    ptq_value *inputs[3] = {x, b->embedding};

    if (!is_head || !b->decoder->tied)
        PTQ_TRY(ptq_decoder_matrix(b->graph, module, &inputs[1], err));
    if (module->bias.type)
        PTQ_TRY(new_vector(b, module->name, ".bias", &module->bias, &inputs[2], err));
    PTQ_TRY(add(b, "Gemm", inputs, inputs[2] ? 3 : 2, is_head ? "logits" : module->name,
                is_head ? "" : suffix, y, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "transB", 1, err));
    PTQ_TRY(adopt(b, module, err));
    return interleaved ? restore_order(b, module, y, err) : PTQ_OK;
}

static ptq_status add_norm(builder *b, ptq_value *x, ptq_value **y, ptq_error *err)
{
    const ptq_module *module = b->next++;
    ptq_value *weights;

    PTQ_TRY(new_vector(b, module->name, ".weight", &module->weights, &weights, err));
    PTQ_TRY(add(b, "RMSNormalization", INPUTS(x, weights), module->name, ".output", y, err));
    PTQ_TRY(ptq_attr_set_float(b->graph->last, "epsilon", (float)b->decoder->epsilon, err));
    return adopt(b, module, err);
}

static ptq_status reshape(const builder *b, ptq_ints dims, const char *suffix, ptq_value **x,
                          ptq_error *err)
{
    ptq_value *shape;

    PTQ_TRY(new_ints(b, dims.items, dims.count, &shape, err));
    return add(b, "Reshape", INPUTS(*x, shape), (*x)->name, suffix, x, err);
}

static ptq_status position_heads(builder *b, ptq_value **x, ptq_error *err)
{
    const int64_t apart[] = {0, 0, -1, (int64_t)b->decoder->head_size}, joined[] = {0, 0, -1};

    if (b->decoder->family->normalizes_heads) {
        PTQ_TRY(reshape(b, (ptq_ints){apart, PTQ_COUNT(apart)}, ".heads", x, err));
        PTQ_TRY(add_norm(b, *x, x, err));
        PTQ_TRY(reshape(b, (ptq_ints){joined, PTQ_COUNT(joined)}, ".joined", x, err));
    }
    return add(b, "com.microsoft.RotaryEmbedding", INPUTS(*x, b->start, b->cosines, b->sines),
               (*x)->name, ".rotated", x, err);
}

/* The last layer of a branch, and its sum with the shortcut `x`. */
static ptq_status end_branch(builder *b, ptq_value *y, ptq_value **x, ptq_error *err)
{
    PTQ_TRY(add_linear(b, y, &y, err));
    PTQ_TRY(multiply(b, b->decoder->multipliers.residual, &y, err));
    return add(b, "Add", INPUTS(*x, y), y->name, ".sum", x, err);
}

static ptq_status add_attention(builder *b, ptq_value **x, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    ptq_value *normal, *queries, *keys, *values, *y;

    PTQ_TRY(add_norm(b, *x, &normal, err));
    PTQ_TRY(add_linear(b, normal, &queries, err));
    PTQ_TRY(add_linear(b, normal, &keys, err));
    PTQ_TRY(add_linear(b, normal, &values, err));
    PTQ_TRY(position_heads(b, &queries, err));
    PTQ_TRY(position_heads(b, &keys, err));
    PTQ_TRY(add(b, "Attention", INPUTS(queries, keys, values), b->next->name, ".input", &y, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "is_causal", 1, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "q_num_heads", (int64_t)d->heads, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "kv_num_heads", (int64_t)d->key_heads, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "left_window_size", (int64_t)d->window - 1, err));
    if (d->multipliers.attention != 0)
        PTQ_TRY(ptq_attr_set_float(b->graph->last, "scale", (float)d->multipliers.attention, err));
    return end_branch(b, y, x, err);
}

static ptq_status add_mlp(builder *b, ptq_value **x, ptq_error *err)
{
    ptq_value *normal, *gate, *y;

    PTQ_TRY(add_norm(b, *x, &normal, err));
    PTQ_TRY(add_linear(b, normal, &gate, err));
    PTQ_TRY(add_linear(b, normal, &y, err));
    PTQ_TRY(add(b, "Swish", INPUTS(gate), gate->name, ".swish", &gate, err));
    PTQ_TRY(add(b, "Mul", INPUTS(gate, y), b->next->name, ".input", &y, err));
    return end_branch(b, y, x, err);
}

static ptq_status new_frequencies(const builder *b, ptq_value **value, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    const size_t pairs = d->head_size / 2;

    PTQ_TRY(new_constant(b, "frequencies", PTQ_F32, (ptq_shape){1, {(int64_t)pairs}}, value, err));
    for (size_t i = 0; i < pairs; i++)
        ((float *)(*value)->constant->data)[i] =
            (float)(pow(d->rope_base, -(double)i / (double)pairs) / d->rope_stretch) /
            (d->rope_divisors ? d->rope_divisors[i] : 1);
    return PTQ_OK;
}

/* The angles follow from the number of tokens, so no table for the whole context is needed. */
static ptq_status add_angles(builder *b, ptq_value *tokens, ptq_error *err)
{
    ptq_value *one, *x, *frequencies;

    PTQ_TRY(new_ints(b, (int64_t[]){0}, 0, &b->start, err));
    PTQ_TRY(new_ints(b, (int64_t[]){1}, 0, &one, err));
    PTQ_TRY(new_frequencies(b, &frequencies, err));
    PTQ_TRY(add(b, "Shape", INPUTS(tokens), "shape", "", &x, err));
    PTQ_TRY(add(b, "Gather", INPUTS(x, one), "length", "", &x, err));
    PTQ_TRY(add(b, "Range", INPUTS(b->start, x, one), "positions", "", &x, err));
    PTQ_TRY(reshape(b, (ptq_ints){(int64_t[]){-1, 1}, 2}, ".column", &x, err));
    PTQ_TRY(add(b, "Cast", INPUTS(x), x->name, ".float", &x, err));
    PTQ_TRY(
        ptq_attr_set(b->graph->last, (ptq_attribute){"to", PTQ_ATTR_TYPE, .type = PTQ_F32}, err));
    PTQ_TRY(add(b, "Mul", INPUTS(x, frequencies), "angles", "", &x, err));
    PTQ_TRY(add(b, "Cos", INPUTS(x), "cosines", "", &b->cosines, err));
    return add(b, "Sin", INPUTS(x), "sines", "", &b->sines, err);
}

static ptq_status add_embedding(builder *b, ptq_value *tokens, ptq_value **x, ptq_error *err)
{
    const ptq_module *module = b->next++;
    ptq_value *rows;

    PTQ_TRY(ptq_decoder_matrix(b->graph, module, &b->embedding, err));
    PTQ_TRY(add(b, "Gather", INPUTS(b->embedding, tokens), module->name, ".output", &rows, err));
    PTQ_TRY(adopt(b, module, err));
    PTQ_TRY(ptq_value_derive(b->graph, rows->name, ".float", x, err));
    return ptq_cast_insert(b->graph, NULL, rows, PTQ_F32, *x, err);
}

static void declare(ptq_value *value, ptq_dtype type, ptq_shape shape)
{
    value->type = type;
    value->has_shape = true;
    value->shape = shape;
    value->dim_names[0] = "batch";
    value->dim_names[1] = "tokens";
}

ptq_status ptq_decoder_build(const ptq_decoder *decoder, ptq_model *model, ptq_error *err)
{
    builder b = {.decoder = decoder, .next = decoder->modules.items};
    ptq_value *tokens, *x;

    PTQ_TRY(ptq_graph_create(&model->arena, &b.graph, err));
    PTQ_TRY(ptq_value_add(b.graph, "input_ids", &tokens, err));
    PTQ_TRY(add_angles(&b, tokens, err));
    PTQ_TRY(add_embedding(&b, tokens, &x, err));
    PTQ_TRY(multiply(&b, decoder->multipliers.embedding, &x, err));
    for (size_t block = 0; block < decoder->blocks; block++) {
        PTQ_TRY(add_attention(&b, &x, err));
        PTQ_TRY(add_mlp(&b, &x, err));
    }
    PTQ_TRY(add_norm(&b, x, &x, err));
    if (decoder->multipliers.logits != 0) /* the head's input is far shorter than its output */
        PTQ_TRY(multiply(&b, 1 / decoder->multipliers.logits, &x, err));
    PTQ_TRY(add_linear(&b, x, &x, err));

    declare(tokens, PTQ_I64, (ptq_shape){2, {-1, -1}});
    declare(x, PTQ_F32, (ptq_shape){3, {-1, -1, (int64_t)decoder->vocabulary}});
    PTQ_TRY(ptq_values_add(&b.graph->inputs, &model->arena, tokens, err));
    PTQ_TRY(ptq_values_add(&b.graph->outputs, &model->arena, x, err));
    b.graph->streams_weights = true; /* packed as float32, they would be twice the file's size */
    model->graph = b.graph;
    model->source = b.graph->source = decoder;
    return ptq_graph_link(b.graph, err);
}
