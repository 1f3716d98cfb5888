#include "formats/tflite/file.h"

typedef struct parser {
    ptq_flat flat;
    ptq_arena *arena;
    ptq_flat_vector buffers, codes;
    /* The records and indices that may still be read. Tables can be shared, so without a limit a
     * small file could describe a vast model. */
    size_t allowance;
} parser;

static const struct {
    uint8_t type, field, item_size;
} vector_options[] = {
    {TFL_OPTIONS_CONCAT_EMBEDDINGS, 1, 4},
    {TFL_OPTIONS_CONCAT_EMBEDDINGS, 2, 4},
    {TFL_OPTIONS_FULLY_CONNECTED, TFL_FC_SPEC, 1},
    {TFL_OPTIONS_RESHAPE, 0, 4},
    {TFL_OPTIONS_SQUEEZE, 0, 4},
    {TFL_OPTIONS_VAR_HANDLE, 0, 1},
    {TFL_OPTIONS_VAR_HANDLE, 1, 1},
    {TFL_OPTIONS_BUCKETIZE, 0, 4},
};

static void require(parser *p, bool condition)
{
    p->flat.damaged |= !condition;
}

/* A vector of tables or of indices. Once the file is known to be damaged, all are empty. */
static ptq_flat_vector words(parser *p, const ptq_flat_table *table, size_t field)
{
    const ptq_flat_vector list = ptq_flat_list(table, field, 4);

    require(p, list.count <= p->allowance);
    if (p->flat.damaged)
        return (ptq_flat_vector){0};
    p->allowance -= list.count;
    return list;
}

static ptq_flat_table table_at(parser *p, ptq_flat_vector tables, uint64_t index)
{
    require(p, index < tables.count);
    return p->flat.damaged ? (ptq_flat_table){.file = &p->flat}
                           : ptq_flat_table_at(&p->flat, tables, index);
}

static ptq_flat_vector indices(parser *p, const ptq_flat_table *table, size_t field, int32_t least,
                               size_t tensor_count)
{
    const ptq_flat_vector list = words(p, table, field);

    for (size_t i = 0; i < list.count; i++) {
        const int32_t index = ptq_flat_int_at(list, i);

        require(p, index >= least && index < (int64_t)tensor_count);
    }
    return list;
}

/* Bytes that a table holds as a vector or, past 2 GiB, as an offset and then a size. */
static ptq_bytes payload(parser *p, const ptq_flat_table *table, size_t vector_field,
                         size_t offset_field)
{
    const ptq_flat_vector inside = ptq_flat_list(table, vector_field, 1);
    const uint64_t offset = ptq_flat_scalar(table, offset_field, 8, 0);
    const uint64_t size = ptq_flat_scalar(table, offset_field + 1, 8, 0);
    const ptq_bytes file = p->flat.bytes;

    if (offset <= 1)
        return (ptq_bytes){inside.items, inside.count};
    require(p, offset <= file.size && size <= file.size - offset);
    return p->flat.damaged ? (ptq_bytes){0} : (ptq_bytes){file.data + offset, size};
}

static ptq_bytes buffer_at(parser *p, uint64_t index)
{
    if (!index)
        return (ptq_bytes){0};
    const ptq_flat_table buffer = table_at(p, p->buffers, index);
    return payload(p, &buffer, TFL_BUFFER_DATA, TFL_BUFFER_OFFSET);
}

static void parse_quantization(parser *p, const ptq_flat_table *table, size_t tensor_count,
                               ptq_tflite_tensor *tensor)
{
    ptq_tflite_quantization *quantization = &tensor->quantization;
    const uint64_t details_type = ptq_flat_scalar(table, TFL_QUANTIZATION_DETAILS_TYPE, 1, 0);

    quantization->min = ptq_flat_list(table, TFL_QUANTIZATION_MIN, 4);
    quantization->max = ptq_flat_list(table, TFL_QUANTIZATION_MAX, 4);
    quantization->scales = ptq_flat_list(table, TFL_QUANTIZATION_SCALES, 4);
    quantization->zeros = ptq_flat_list(table, TFL_QUANTIZATION_ZEROS, 8);
    quantization->axis = (int32_t)ptq_flat_scalar(table, TFL_QUANTIZATION_AXIS, 4, 0);
    if (details_type != TFL_DETAILS_BLOCKWISE) {
        tensor->is_exotic |= details_type != 0;
        return;
    }
    const ptq_flat_table details = ptq_flat_child(table, TFL_QUANTIZATION_DETAILS);
    quantization->block_size = (int32_t)ptq_flat_scalar(&details, TFL_BLOCKWISE_SIZE, 4, 0);
    quantization->block_scales = (int32_t)ptq_flat_scalar(&details, TFL_BLOCKWISE_SCALES, 4, 0);
    quantization->block_zeros = (int32_t)ptq_flat_scalar(&details, TFL_BLOCKWISE_ZEROS, 4, 0);
    tensor->is_exotic |= quantization->block_size <= 0 || !tensor->data.size;
    require(p, (size_t)quantization->block_scales < tensor_count);
    require(p, quantization->block_zeros < (int64_t)tensor_count);
}

static ptq_tflite_tensor parse_tensor(parser *p, const ptq_flat_table *table, size_t tensor_count)
{
    const ptq_flat_table quantization = ptq_flat_child(table, TFL_TENSOR_QUANTIZATION);
    ptq_tflite_tensor tensor = {
        .name = ptq_flat_text(table, TFL_TENSOR_NAME),
        .type = (uint8_t)ptq_flat_scalar(table, TFL_TENSOR_TYPE, 1, 0),
        .shape = ptq_flat_list(table, TFL_TENSOR_SHAPE, 4),
        .signature = ptq_flat_list(table, TFL_TENSOR_SIGNATURE, 4),
        .has_rank = ptq_flat_scalar(table, TFL_TENSOR_HAS_RANK, 1, 0),
        .is_variable = ptq_flat_scalar(table, TFL_TENSOR_IS_VARIABLE, 1, 0),
        .is_exotic = ptq_flat_child(table, TFL_TENSOR_SPARSITY).position ||
                     ptq_flat_list(table, TFL_TENSOR_VARIANTS, 4).count ||
                     ptq_flat_scalar(table, TFL_TENSOR_EXTERNAL_BUFFER, 4, 0),
        .data = buffer_at(p, ptq_flat_scalar(table, TFL_TENSOR_BUFFER, 4, 0)),
    };

    parse_quantization(p, &quantization, tensor_count, &tensor);
    return tensor;
}

static void parse_options(const ptq_flat_table *operator_table, ptq_tflite_operator *op)
{
    const ptq_flat_table table = ptq_flat_child(operator_table, TFL_OPERATOR_OPTIONS);
    ptq_tflite_options *options = &op->options;

    options->type = (uint8_t)ptq_flat_scalar(operator_table, TFL_OPERATOR_OPTIONS_TYPE, 1, 0);
    op->is_exotic = table.field_count > PTQ_TFLITE_MAX_OPTIONS ||
                    ptq_flat_scalar(operator_table, TFL_OPERATOR_OPTIONS2_TYPE, 1, 0);
    if (op->is_exotic || !options->type)
        return;
    for (size_t i = 0; i < PTQ_COUNT(vector_options); i++)
        if (vector_options[i].type == options->type)
            options->item_sizes[vector_options[i].field] = vector_options[i].item_size;
    for (size_t field = 0; field < table.field_count; field++) {
        const size_t width = ptq_flat_width(&table, field);

        if (options->item_sizes[field])
            options->lists[field] = ptq_flat_list(&table, field, options->item_sizes[field]);
        else
            options->fields[field] =
                (ptq_flat_field){ptq_flat_scalar(&table, field, width, 0), (uint32_t)width, false};
    }
}

static ptq_tflite_operator parse_operator(parser *p, const ptq_flat_table *table,
                                          size_t tensor_count)
{
    const ptq_flat_table code =
        table_at(p, p->codes, ptq_flat_scalar(table, TFL_OPERATOR_CODE, 4, 0));
    const int32_t old_builtin = (int32_t)ptq_flat_scalar(&code, TFL_CODE_OLD_BUILTIN, 1, 0);
    const int32_t builtin = (int32_t)ptq_flat_scalar(&code, TFL_CODE_BUILTIN, 4, 0);
    const ptq_bytes custom_options =
        payload(p, table, TFL_OPERATOR_CUSTOM_OPTIONS, TFL_OPERATOR_LARGE_OPTIONS_OFFSET);
    ptq_tflite_operator op = {
        .code = PTQ_MAX(builtin, old_builtin),
        .version = (int32_t)ptq_flat_scalar(&code, TFL_CODE_VERSION, 4, 1),
        .custom_code = ptq_flat_text(&code, TFL_CODE_CUSTOM),
        .custom_options = {custom_options.data, custom_options.size},
        .custom_format = (uint8_t)ptq_flat_scalar(table, TFL_OPERATOR_CUSTOM_FORMAT, 1, 0),
        .mutating_inputs = ptq_flat_list(table, TFL_OPERATOR_MUTATING_INPUTS, 1),
    };

    op.inputs = indices(p, table, TFL_OPERATOR_INPUTS, -1, tensor_count);
    op.outputs = indices(p, table, TFL_OPERATOR_OUTPUTS, 0, tensor_count);
    op.intermediates = indices(p, table, TFL_OPERATOR_INTERMEDIATES, 0, tensor_count);
    parse_options(table, &op);
    return op;
}

static ptq_status parse_subgraph(parser *p, const ptq_flat_table *table,
                                 ptq_tflite_subgraph *subgraph, ptq_error *err)
{
    const ptq_flat_vector tensors = words(p, table, TFL_SUBGRAPH_TENSORS);
    const ptq_flat_vector operators = words(p, table, TFL_SUBGRAPH_OPERATORS);

    subgraph->name = ptq_flat_text(table, TFL_SUBGRAPH_NAME);
    subgraph->inputs = indices(p, table, TFL_SUBGRAPH_INPUTS, 0, tensors.count);
    subgraph->outputs = indices(p, table, TFL_SUBGRAPH_OUTPUTS, 0, tensors.count);
    for (size_t i = 0; i < tensors.count && !p->flat.damaged; i++) {
        const ptq_flat_table item = table_at(p, tensors, i);
        const ptq_tflite_tensor tensor = parse_tensor(p, &item, tensors.count);

        if (tensor.shape.count > PTQ_MAX_RANK)
            return ptq_fail(err, PTQ_ERR_MODEL, "tensor '%s' has %zu axes, but at most %d work",
                            tensor.name ? tensor.name : "", tensor.shape.count, PTQ_MAX_RANK);
        PTQ_PUSH(subgraph->tensors, p->arena, err, tensor);
    }
    for (size_t i = 0; i < operators.count && !p->flat.damaged; i++) {
        const ptq_flat_table item = table_at(p, operators, i);

        PTQ_PUSH(subgraph->operators, p->arena, err, parse_operator(p, &item, tensors.count));
    }
    return PTQ_OK;
}

static const char *text_or_empty(const ptq_flat_table *table, size_t field)
{
    const char *text = ptq_flat_text(table, field);

    return text ? text : "";
}

static ptq_status parse_bindings(parser *p, ptq_flat_vector tables, size_t tensor_count,
                                 ptq_tflite_bindings *bindings, ptq_error *err)
{
    for (size_t i = 0; i < tables.count; i++) {
        const ptq_flat_table table = table_at(p, tables, i);
        const ptq_tflite_binding binding = {
            text_or_empty(&table, TFL_ENTRY_NAME),
            (uint32_t)ptq_flat_scalar(&table, TFL_ENTRY_INDEX, 4, 0),
        };

        require(p, binding.tensor < tensor_count);
        PTQ_PUSH(*bindings, p->arena, err, binding);
    }
    return PTQ_OK;
}

static ptq_status parse_signature(parser *p, const ptq_flat_table *table, ptq_tflite_file *file,
                                  ptq_error *err)
{
    ptq_tflite_signature signature = {
        .key = text_or_empty(table, TFL_SIGNATURE_KEY),
        .subgraph = (uint32_t)ptq_flat_scalar(table, TFL_SIGNATURE_SUBGRAPH, 4, 0),
    };

    require(p, signature.subgraph < file->subgraphs.count);
    if (p->flat.damaged)
        return PTQ_OK;
    const size_t count = file->subgraphs.items[signature.subgraph].tensors.count;
    PTQ_TRY(
        parse_bindings(p, words(p, table, TFL_SIGNATURE_INPUTS), count, &signature.inputs, err));
    PTQ_TRY(
        parse_bindings(p, words(p, table, TFL_SIGNATURE_OUTPUTS), count, &signature.outputs, err));
    PTQ_PUSH(file->signatures, p->arena, err, signature);
    return PTQ_OK;
}

static ptq_status parse_metadata(parser *p, const ptq_flat_table *model, ptq_tflite_file *file,
                                 ptq_error *err)
{
    const ptq_flat_vector named = words(p, model, TFL_MODEL_METADATA);
    const ptq_flat_vector legacy = words(p, model, TFL_MODEL_METADATA_BUFFERS);

    for (size_t i = 0; i < named.count; i++) {
        const ptq_flat_table table = table_at(p, named, i);
        const ptq_bytes data = buffer_at(p, ptq_flat_scalar(&table, TFL_ENTRY_INDEX, 4, 0));

        PTQ_PUSH(file->metadata, p->arena, err,
                 (ptq_tflite_metadata){text_or_empty(&table, TFL_ENTRY_NAME), data, false});
    }
    for (size_t i = 0; i < legacy.count; i++) {
        const ptq_bytes data = buffer_at(p, (uint32_t)ptq_flat_int_at(legacy, i));

        PTQ_PUSH(file->metadata, p->arena, err, (ptq_tflite_metadata){"", data, true});
    }
    return PTQ_OK;
}

ptq_status ptq_tflite_parse(ptq_bytes bytes, ptq_arena *arena, ptq_tflite_file *file,
                            ptq_error *err)
{
    parser p = {.flat = {.bytes = bytes}, .arena = arena, .allowance = bytes.size};
    const ptq_flat_table model = ptq_flat_root(&p.flat);
    const unsigned version = (unsigned)ptq_flat_scalar(&model, TFL_MODEL_VERSION, 4, 0);
    const ptq_flat_vector subgraphs = words(&p, &model, TFL_MODEL_SUBGRAPHS);
    const ptq_flat_vector signatures = words(&p, &model, TFL_MODEL_SIGNATURES);

    if (version != TFL_VERSION && !p.flat.damaged)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its TFLite schema has version %u, not %d; convert the model again",
                        version, TFL_VERSION);
    *file = (ptq_tflite_file){bytes, .description = ptq_flat_text(&model, TFL_MODEL_DESCRIPTION)};
    p.buffers = words(&p, &model, TFL_MODEL_BUFFERS);
    p.codes = words(&p, &model, TFL_MODEL_CODES);
    for (size_t i = 0; i < subgraphs.count; i++) {
        const ptq_flat_table table = table_at(&p, subgraphs, i);

        PTQ_PUSH(file->subgraphs, arena, err, (ptq_tflite_subgraph){0});
        PTQ_TRY(parse_subgraph(&p, &table, &file->subgraphs.items[i], err));
    }
    for (size_t i = 0; i < signatures.count; i++) {
        const ptq_flat_table table = table_at(&p, signatures, i);

        PTQ_TRY(parse_signature(&p, &table, file, err));
    }
    PTQ_TRY(parse_metadata(&p, &model, file, err));
    if (p.flat.damaged || !subgraphs.count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "the TFLite file is truncated or damaged; copy or convert it again");
    return PTQ_OK;
}
