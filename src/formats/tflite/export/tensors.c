#include "formats/tflite/export/exporting.h"
#include "storage/codes.h"
#include "tensor/convert.h"

enum { BLOCK_MULTIPLE = 32 }; /* the kernels compute nonsense with any other length */

static bool is_adapter(const ptq_node *node)
{
    const ptq_tflite_origin *origin = node ? node->source : NULL;

    return origin && origin->role == PTQ_TFLITE_ADAPTER;
}

static const ptq_value *behind_adapters(const ptq_value *value)
{
    while (is_adapter(value->producer))
        value = value->producer->inputs.items[0];
    return value;
}

ptq_status ptq_export_type_behind(const ptq_value *value, const ptq_qtype **type, ptq_error *err)
{
    const ptq_node *producer = behind_adapters(value)->producer;

    *type = NULL;
    return ptq_node_is(producer, PTQ_DEQUANTIZE) ? ptq_conversion_type(producer, type, err)
                                                 : PTQ_OK;
}

ptq_status ptq_export_tensor(ptq_exporting *e, ptq_tflite_tensor record, int32_t *index,
                             ptq_error *err)
{
    *index = (int32_t)e->made.tensors.count;
    PTQ_PUSH(e->made.tensors, e->arena, err, record);
    return PTQ_OK;
}

ptq_status ptq_export_copy(ptq_exporting *e, int32_t original, int32_t *index, ptq_error *err)
{
    ptq_tflite_tensor record = e->original->tensors.items[original];
    ptq_tflite_quantization *blocks = &record.quantization;

    *index = e->copy_of[original];
    if (*index != PTQ_NO_TENSOR)
        return PTQ_OK;
    if (blocks->block_size) {
        ptq_tflite_tensor scales = e->original->tensors.items[blocks->block_scales];

        scales.quantization = (ptq_tflite_quantization){0};
        blocks->block_zeros = PTQ_NO_TENSOR;
        PTQ_TRY(ptq_export_tensor(e, scales, &blocks->block_scales, err));
    }
    PTQ_TRY(ptq_export_tensor(e, record, index, err));
    e->copy_of[original] = *index;
    return PTQ_OK;
}

/* `count` is the type's own, or more to repeat its one scale. */
static ptq_status describe_scales(ptq_exporting *e, const ptq_qtype *type, size_t count,
                                  int32_t axis, ptq_tflite_quantization *quantization,
                                  ptq_error *err)
{
    float *scales;
    int64_t *zeros;

    PTQ_NEW(scales, e->arena, count, err);
    PTQ_NEW(zeros, e->arena, count, err);
    for (size_t i = 0; i < count; i++) {
        scales[i] = type->scales[i % type->count];
        zeros[i] = type->zeros[i % type->count];
    }
    *quantization =
        (ptq_tflite_quantization){.scales = {scales, count}, .zeros = {zeros, count}, .axis = axis};
    return PTQ_OK;
}

static ptq_status describe_blocks(ptq_exporting *e, const ptq_qtype *type, const ptq_shape *shape,
                                  ptq_tflite_tensor *record, ptq_error *err)
{
    ptq_tensor scales = {.type = PTQ_F32, .shape = type->grid, .data = type->scales};
    bool fits = type->storage == PTQ_I4 && shape->rank == 2 && type->block[0] == 1 &&
                type->block[1] % BLOCK_MULTIPLE == 0 && shape->dims[1] % type->block[1] == 0;

    for (size_t i = 0; i < type->count; i++)
        fits &= type->zeros[i] == 0;
    if (!fits)
        return ptq_fail(
            err, PTQ_ERR_CONFIG,
            "LiteRT takes blocks only of int4, in a length that is a multiple of %d and "
            "divides the rows, but '%s' is %s %s; change the weights' settings, or use "
            "granularity: channel for it",
            BLOCK_MULTIPLE, record->name, ptq_dtypes[type->storage].name,
            ptq_shape_print(shape).text);

    const char *name = ptq_arena_printf(e->arena, "%s_scales", record->name);
    PTQ_TRY_MEMORY(name, err);
    PTQ_TRY(ptq_tensor_load(&scales, PTQ_F16, e->arena, &scales, err));
    record->quantization.block_size = (int32_t)type->block[1];
    record->quantization.block_zeros = PTQ_NO_TENSOR;
    return ptq_export_constant(e, scales, NULL, name, &(ptq_constant_need){0},
                               &record->quantization.block_scales, err);
}

static ptq_status describe_type(ptq_exporting *e, const ptq_qtype *type, const ptq_shape *shape,
                                const ptq_constant_need *need, ptq_tflite_tensor *record,
                                ptq_error *err)
{
    const ptq_tflite_axes axes = ptq_tflite_axes_to_graph(need->order, shape->rank);

    if (type->kind == PTQ_PER_BLOCK && shape->rank == 2 && type->block[0] == 1 &&
        type->grid.dims[1] == 1)
        return describe_scales(e, type, type->count, 0, &record->quantization,
                               err); /* whole rows */
    if (type->kind == PTQ_PER_BLOCK)
        return describe_blocks(e, type, shape, record, err);
    if (type->kind == PTQ_PER_AXIS)
        return describe_scales(e, type, type->count, (int32_t)axes.from[type->axis],
                               &record->quantization, err);
    if (need->wants_channel_scales)
        return describe_scales(e, type, (size_t)shape->dims[need->channel_axis], need->channel_axis,
                               &record->quantization, err);
    return describe_scales(e, type, 1, 0, &record->quantization, err);
}

ptq_status ptq_export_constant(ptq_exporting *e, ptq_tensor constant, const ptq_qtype *type,
                               const char *name, const ptq_constant_need *need, int32_t *index,
                               ptq_error *err)
{
    const ptq_tflite_axes axes = ptq_tflite_axes_to_file(need->order, constant.shape.rank);
    int32_t *dims;

    if (constant.type == PTQ_I4 && !need->takes_int4)
        PTQ_TRY(ptq_tensor_load(&constant, PTQ_I8, e->arena, &constant, err));
    if (need->wants_int64)
        PTQ_TRY(ptq_tensor_load(&constant, PTQ_I64, e->arena, &constant, err));
    PTQ_TRY(ptq_tflite_permute(&constant, &axes, e->arena, err));
    PTQ_NEW(dims, e->arena, PTQ_MAX_RANK, err);
    ptq_convert(dims, PTQ_I32, constant.shape.dims, PTQ_I64, (size_t)constant.shape.rank);

    ptq_tflite_tensor record = {
        .name = need->original ? need->original->name : name,
        .type = ptq_tflite_type_code(constant.type),
        .shape = {dims, (size_t)constant.shape.rank},
        .has_rank = true,
        .data = {constant.data, ptq_tensor_bytes(&constant)},
    };
    record.name = record.name ? record.name : name;
    if (need->keeps_shape && need->original)
        record.shape = need->original->shape;
    if (type)
        PTQ_TRY(describe_type(e, type, &constant.shape, need, &record, err));
    if (type && need->original && need->original->data.size)
        PTQ_PUSH(e->replacements, e->arena, err, (ptq_exported_codes){need->original, record});
    return ptq_export_tensor(e, record, index, err);
}

ptq_status ptq_export_activation(ptq_exporting *e, ptq_tflite_tensor record, const ptq_qtype *type,
                                 int32_t *index, ptq_error *err)
{
    if (type || ptq_tflite_is_quantized(&record))
        record.type = ptq_tflite_type_code(type ? type->storage : PTQ_F32);
    record.data = (ptq_bytes){0};
    record.quantization = (ptq_tflite_quantization){0};
    if (type)
        PTQ_TRY(describe_scales(e, type, 1, 0, &record.quantization, err));
    return ptq_export_tensor(e, record, index, err);
}

ptq_status ptq_export_fix_shape(ptq_exporting *e, const ptq_shape *shape, ptq_tflite_tensor *record,
                                ptq_error *err)
{
    int32_t *dims;

    record->signature = (ptq_flat_vector){0};
    if (!shape)
        return PTQ_OK;
    PTQ_NEW(dims, e->arena, PTQ_MAX_RANK, err);
    ptq_convert(dims, PTQ_I32, shape->dims, PTQ_I64, (size_t)shape->rank);
    record->shape = (ptq_flat_vector){dims, (size_t)shape->rank};
    return PTQ_OK;
}

ptq_status ptq_export_unary(ptq_exporting *e, int32_t code, int32_t input, const ptq_qtype *type,
                            int32_t *output, ptq_error *err)
{
    int32_t *ends;

    PTQ_TRY(ptq_export_activation(e, e->made.tensors.items[input], type, output, err));
    PTQ_NEW(ends, e->arena, 2, err);
    ends[0] = input;
    ends[1] = *output;
    PTQ_PUSH(e->made.operators, e->arena, err,
             (ptq_tflite_operator){.code = code, .inputs = {ends, 1}, .outputs = {ends + 1, 1}});
    return PTQ_OK;
}

static ptq_status refuse_conversion(const ptq_node *node, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL, "'%s' has scales that a TFLite tensor cannot hold",
                    ptq_node_label(node));
}

ptq_status ptq_export_codes(ptq_exporting *e, const ptq_value *value, const ptq_constant_need *need,
                            int32_t *index, ptq_error *err)
{
    const ptq_value *real = behind_adapters(value), *codes = real->producer->inputs.items[0];
    const ptq_qtype *type;

    if (!codes->constant)
        return ptq_export_value(e, codes, need, index, err);
    PTQ_TRY(ptq_conversion_type(real->producer, &type, err));
    if (!type)
        return refuse_conversion(real->producer, err);
    if (e->codes_of[real->id] == PTQ_NO_TENSOR)
        PTQ_TRY(ptq_export_constant(e, *codes->constant, type, codes->name, need,
                                    &e->codes_of[real->id], err));
    *index = e->codes_of[real->id];
    return PTQ_OK;
}

/* DEQUANTIZE takes neither a bias nor blocks, so those are stored as real numbers. */
static ptq_status export_dequantized(ptq_exporting *e, const ptq_value *value,
                                     const ptq_constant_need *need, int32_t *index, ptq_error *err)
{
    const ptq_tensor *codes = ptq_node_constant(value->producer, 0);
    ptq_constant_need stored = *need;
    const ptq_qtype *type;
    int32_t input;

    PTQ_TRY(ptq_conversion_type(value->producer, &type, err));
    if (codes && type && type->kind == PTQ_PER_BLOCK)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "LiteRT takes blocks only as the weights of FULLY_CONNECTED; use "
                        "granularity: channel for '%s'",
                        value->name);
    if (codes && type && type->storage == PTQ_I32) {
        ptq_tensor reals = {.type = PTQ_F32, .shape = codes->shape};

        PTQ_TRY(ptq_tensor_alloc(&reals, e->arena, err));
        ptq_dequantize_tensor(codes, type, &reals);
        return ptq_export_constant(e, reals, NULL, value->name, need, index, err);
    }
    stored.takes_int4 = true;
    PTQ_TRY(ptq_export_codes(e, value, &stored, &input, err));
    return ptq_export_unary(e, TFL_DEQUANTIZE, input, NULL, index, err);
}

static ptq_status export_quantized(ptq_exporting *e, const ptq_node *quantize,
                                   const ptq_constant_need *need, int32_t *index, ptq_error *err)
{
    const ptq_value *real = quantize->inputs.items[0];
    const ptq_qtype *type, *earlier;
    int32_t input;

    PTQ_TRY(ptq_conversion_type(quantize, &type, err));
    if (!type || type->kind != PTQ_PER_TENSOR)
        return refuse_conversion(quantize, err);
    PTQ_TRY(ptq_export_type_behind(real, &earlier, err));
    if (earlier && ptq_qtype_equal(earlier, type))
        return ptq_export_codes(e, real, need, index, err);
    if (earlier && earlier->kind == PTQ_PER_TENSOR)
        PTQ_TRY(ptq_export_codes(e, real, need, &input, err));
    else
        PTQ_TRY(ptq_export_value(e, real, need, &input, err));
    return ptq_export_unary(e, TFL_QUANTIZE, input, type, index, err);
}

static ptq_status make_tensor(ptq_exporting *e, const ptq_value *value,
                              const ptq_constant_need *need, int32_t *index, ptq_error *err)
{
    const ptq_tflite_tensor *record = value->source;

    if (value->constant && record && ptq_tflite_needs_stand_in(record))
        return ptq_export_copy(e, (int32_t)(record - e->original->tensors.items), index, err);
    if (value->constant)
        return ptq_export_constant(e, *value->constant, NULL, value->name, need, index, err);
    if (ptq_node_is(value->producer, PTQ_DEQUANTIZE))
        return export_dequantized(e, value, need, index, err);
    if (ptq_node_is(value->producer, PTQ_QUANTIZE))
        return export_quantized(e, value->producer, need, index, err);
    return ptq_fail(err, PTQ_ERR_MODEL, "nothing computes '%s'", value->name);
}

ptq_status ptq_export_value(ptq_exporting *e, const ptq_value *value, const ptq_constant_need *need,
                            int32_t *index, ptq_error *err)
{
    const ptq_value *stored = behind_adapters(value);
    ptq_constant_need unadapted = *need;

    if (stored != value)
        unadapted.order = PTQ_TFLITE_AS_STORED;
    if (e->tensor_of[stored->id] == PTQ_NO_TENSOR)
        PTQ_TRY(make_tensor(e, stored, &unadapted, &e->tensor_of[stored->id], err));
    *index = e->tensor_of[stored->id];
    return PTQ_OK;
}
