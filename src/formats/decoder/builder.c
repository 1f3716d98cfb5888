#include "formats/decoder/builder.h"

#include "formats/decoder/gguf_order.h"
#include "graph/decoder_nodes.h"
#include "graph/qdq.h"
#include "graph/qmatrix_node.h"
#include "tensor/convert.h"

ptq_status ptq_build_node(const ptq_builder *b, const char *op, ptq_value *const *inputs,
                          size_t count, const char *stem, const char *suffix, ptq_value **result,
                          ptq_error *err)
{
    PTQ_TRY(ptq_value_derive(b->graph, stem, suffix, result, err));
    return ptq_node_insert_call(b->graph, NULL, op, inputs, count, *result, NULL, err);
}

ptq_status ptq_build_constant(const ptq_builder *b, const char *name, ptq_dtype type,
                              ptq_shape shape, ptq_value **value, ptq_error *err)
{
    ptq_tensor tensor = {.type = type, .shape = shape};

    PTQ_TRY(ptq_tensor_alloc(&tensor, b->graph->arena, err));
    return ptq_constant_derive(b->graph, name, "", &tensor, value, err);
}

ptq_status ptq_build_ints(const ptq_builder *b, const int64_t *items, size_t count,
                          ptq_value **value, ptq_error *err)
{
    PTQ_TRY(ptq_build_constant(b, "numbers", PTQ_I64, (ptq_shape){count > 0, {(int64_t)count}},
                               value, err));
    ptq_convert((*value)->constant->data, PTQ_I64, items, PTQ_I64, PTQ_MAX(count, 1));
    return PTQ_OK;
}

/* Vectors are small, and are kept as the float32 that everything computes in. */
static ptq_status new_vector(const ptq_builder *b, const char *stem, const char *suffix,
                             const ptq_tensor *stored, ptq_value **value, ptq_error *err)
{
    ptq_tensor floats = {.type = PTQ_F32, .shape = stored->shape};

    PTQ_TRY(ptq_tensor_alloc(&floats, b->graph->arena, err));
    ptq_convert(floats.data, PTQ_F32, stored->data, stored->type, ptq_tensor_count(stored));
    ptq_tensor_release(stored);
    return ptq_constant_derive(b->graph, stem, suffix, &floats, value, err);
}

ptq_status ptq_build_real(const ptq_builder *b, const char *stem, const char *suffix, double number,
                          ptq_value **value, ptq_error *err)
{
    return ptq_constant_convert(b->graph, stem, suffix, (ptq_tensor){.type = PTQ_F32}, &number,
                                PTQ_F64, value, err);
}

ptq_status ptq_build_multiply(const ptq_builder *b, double multiplier, ptq_value **x,
                              ptq_error *err)
{
    ptq_value *constant;

    if (multiplier == 0 || multiplier == 1)
        return PTQ_OK;
    PTQ_TRY(ptq_build_real(b, "multiplier", "", multiplier, &constant, err));
    return ptq_build_node(b, "Mul", PTQ_VALUES_OF(*x, constant), (*x)->name, ".scaled", x, err);
}

ptq_status ptq_build_reshape(const ptq_builder *b, ptq_ints dims, const char *suffix, ptq_value **x,
                             ptq_error *err)
{
    ptq_value *shape;

    PTQ_TRY(ptq_build_ints(b, dims.items, dims.count, &shape, err));
    return ptq_build_node(b, "Reshape", PTQ_VALUES_OF(*x, shape), (*x)->name, suffix, x, err);
}

ptq_status ptq_build_heads(const ptq_builder *b, size_t size, ptq_value **x, ptq_error *err)
{
    return ptq_build_reshape(b, (ptq_ints){(int64_t[]){0, 0, -1, (int64_t)size}, 4}, ".heads", x,
                             err);
}

ptq_status ptq_build_joined(const ptq_builder *b, ptq_value **x, ptq_error *err)
{
    return ptq_build_reshape(b, (ptq_ints){(int64_t[]){0, 0, -1}, 3}, ".joined", x, err);
}

ptq_status ptq_build_plain_norm(const ptq_builder *b, size_t size, ptq_value **x, ptq_error *err)
{
    ptq_value *ones;

    PTQ_TRY(ptq_build_constant(b, "ones", PTQ_F32, (ptq_shape){1, {(int64_t)size}}, &ones, err));
    for (size_t i = 0; i < size; i++)
        ((float *)ones->constant->data)[i] = 1;
    PTQ_TRY(ptq_build_node(b, "RMSNormalization", PTQ_VALUES_OF(*x, ones), (*x)->name,
                           ".normalized", x, err));
    return ptq_attr_set_float(b->graph->last, "epsilon", (float)b->decoder->epsilon, err);
}

ptq_status ptq_build_gate(const ptq_builder *b, const char *activation, ptq_value *gate,
                          const char *stem, const char *suffix, ptq_value **x, ptq_error *err)
{
    PTQ_TRY(ptq_build_node(b, activation, PTQ_VALUES_OF(gate), gate->name, ".gate", &gate, err));
    return ptq_build_node(b, "Mul", PTQ_VALUES_OF(*x, gate), stem, suffix, x, err);
}

ptq_status ptq_build_slice(const ptq_builder *b, ptq_value *x, size_t first, size_t count,
                           const char *suffix, ptq_value **part, ptq_error *err)
{
    const int64_t numbers[] = {(int64_t)first, (int64_t)(first + count), -1};
    ptq_value *inputs[4] = {x};

    for (size_t i = 0; i < PTQ_COUNT(numbers); i++)
        PTQ_TRY(ptq_constant_convert(b->graph, x->name, ".bound",
                                     (ptq_tensor){PTQ_I64, .shape = {1, {1}}}, &numbers[i], PTQ_I64,
                                     &inputs[1 + i], err));
    return ptq_build_node(b, "Slice", inputs, PTQ_COUNT(inputs), x->name, suffix, part, err);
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
static ptq_status adopt(const ptq_builder *b, const ptq_module *module, ptq_error *err)
{
    ptq_node *node = b->graph->last;

    node->name = module->name;
    node->source = module;
    if (module->decoded_from)
        PTQ_TRY(ptq_attr_set_text(node, PTQ_DECODED_FROM, module->decoded_from, err));
    return module->quantized.rows ? ptq_qmatrix_apply(node, &module->quantized, err) : PTQ_OK;
}

ptq_status ptq_build_lookup(ptq_builder *b, ptq_value *indices, ptq_value **rows, ptq_error *err)
{
    const ptq_module *module = b->next++;
    ptq_value *table, *stored;

    PTQ_TRY(ptq_decoder_matrix(b->graph, module, &table, err));
    if (module->role == PTQ_EMBEDDING)
        b->embedding = table;
    PTQ_TRY(ptq_build_node(b, "Gather", PTQ_VALUES_OF(table, indices), module->name, ".output",
                           &stored, err));
    PTQ_TRY(adopt(b, module, err));
    PTQ_TRY(ptq_value_derive(b->graph, stored->name, ".float", rows, err));
    return ptq_cast_insert(b->graph, NULL, stored, PTQ_F32, *rows, err);
}

/* Rotation needs transformers' order of rows, and slicing a fused matrix's output needs GGUF's. */
static ptq_status restore_order(const ptq_builder *b, const ptq_module *module, ptq_value **x,
                                ptq_error *err)
{
    ptq_value *places;

    PTQ_TRY(ptq_build_constant(b, "places", PTQ_I32, (ptq_shape){1, {(int64_t)module->rows}},
                               &places, err));
    for (size_t place = 0; place < module->rows; place++) {
        const size_t row = ptq_row_at_gguf_place(b->decoder, module, place);
        int32_t *sources = places->constant->data;

        if (b->decoder->as_in_gguf)
            sources[row] = (int32_t)place;
        else
            sources[place] = (int32_t)row;
    }
    PTQ_TRY(
        ptq_build_node(b, "Gather", PTQ_VALUES_OF(*x, places), module->name, ".output", x, err));
    return ptq_attr_set_int(b->graph->last, "axis", -1, err);
}

static ptq_status take_gguf_columns(const ptq_builder *b, const ptq_module *module, ptq_value **x,
                                    ptq_error *err)
{
    ptq_value *places;

    PTQ_TRY(ptq_build_constant(b, "places", PTQ_I32, (ptq_shape){1, {(int64_t)module->columns}},
                               &places, err));
    for (size_t place = 0; place < module->columns; place++)
        ((int32_t *)places->constant->data)[place] =
            (int32_t)ptq_column_at_gguf_place(b->decoder, place);
    PTQ_TRY(
        ptq_build_node(b, "Gather", PTQ_VALUES_OF(*x, places), (*x)->name, ".interleaved", x, err));
    return ptq_attr_set_int(b->graph->last, "axis", -1, err);
}

ptq_status ptq_build_linear(ptq_builder *b, ptq_value *x, ptq_value **y, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    const ptq_module *module = b->next++;
    const bool is_head = module->role == PTQ_HEAD;
    const bool is_last =
        is_head ? d->logit_cap == 0 : module->role == PTQ_CLASSIFIER && d->family->is_encoder;
    const bool interleaved =
        ptq_module_is_permuted(d, module) && d->as_in_gguf != (module->role == PTQ_QKV);
    const char *suffix = interleaved ? ".interleaved" : ".output";
    ptq_value *inputs[3] = {x, b->embedding};

    if (ptq_module_has_permuted_columns(d, module) && d->linear.has_gguf_columns)
        PTQ_TRY(take_gguf_columns(b, module, &inputs[0], err));
    if (!is_head || !d->tied)
        PTQ_TRY(ptq_decoder_matrix(b->graph, module, &inputs[1], err));
    if (module->bias.type)
        PTQ_TRY(new_vector(b, module->name, ".bias", &module->bias, &inputs[2], err));
    PTQ_TRY(ptq_build_node(b, "Gemm", inputs, inputs[2] ? 3 : 2, is_last ? "logits" : module->name,
                           is_last ? "" : suffix, y, err));
    PTQ_TRY(ptq_attr_set_int(b->graph->last, "transB", 1, err));
    PTQ_TRY(adopt(b, module, err));
    return interleaved ? restore_order(b, module, y, err) : PTQ_OK;
}

ptq_status ptq_build_norm(ptq_builder *b, ptq_module_role role, ptq_value **x, ptq_error *err)
{
    const ptq_decoder *d = b->decoder;
    const ptq_module *module = b->next;
    ptq_value *inputs[3] = {*x};

    if (module == d->modules.items + d->modules.count || module->role != role)
        return PTQ_OK;
    PTQ_TRY(ptq_build_vector(b, &inputs[1], err));
    if (module->bias.type)
        PTQ_TRY(new_vector(b, module->name, ".bias", &module->bias, &inputs[2], err));
    PTQ_TRY(ptq_build_node(b,
                           d->family->has_layer_norms ? "LayerNormalization" : "RMSNormalization",
                           inputs, inputs[2] ? 3 : 2, module->name, ".output", x, err));
    PTQ_TRY(ptq_attr_set_float(b->graph->last, "epsilon", (float)d->epsilon, err));
    return adopt(b, module, err);
}

ptq_status ptq_build_vector(ptq_builder *b, ptq_value **vector, ptq_error *err)
{
    const ptq_module *module = b->next++;
    const bool is_moved = b->decoder->as_in_gguf && ptq_module_is_permuted(b->decoder, module);
    const size_t each = PTQ_MAX(module->taps, 1);

    PTQ_TRY(new_vector(b, module->name, ptq_module_suffix(module), &module->weights, vector, err));
    for (size_t i = 0; i < module->rows * each; i++) {
        const size_t row =
            is_moved ? ptq_row_at_gguf_place(b->decoder, module, i / each) : i / each;

        ((float *)(*vector)->constant->data)[row * each + i % each] =
            ptq_module_element(b->decoder, module, i);
    }
    ptq_tensor_release(&module->weights);
    return PTQ_OK;
}
