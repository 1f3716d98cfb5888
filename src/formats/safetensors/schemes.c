#include "formats/safetensors/schemes.h"

#include "tensor/minifloat.h"

#include <string.h>

#define E4M3_NAME "torch.float8_e4m3fn"

static size_t group_size(const json_t *arguments)
{
    return ptq_json_count(json_object_get(arguments, "group_size"));
}

const ptq_storage *ptq_float_storage_from_json(const json_t *weights)
{
    const double bits = ptq_json_get_real(weights, "num_bits", 8);
    const bool in_groups = ptq_json_says(weights, "strategy", "group");
    const bool has_global = ptq_json_says(weights, "strategy", "tensor_group");

    if (!ptq_json_says(weights, "type", "float") ||
        json_is_false(json_object_get(weights, "symmetric")))
        return NULL;
    if (bits == 8 && !in_groups && !has_global)
        return ptq_storage_named("fp8");
    if (bits == 4 && has_global && group_size(weights) == PTQ_NVFP4_BLOCK)
        return ptq_storage_named("nvfp4");
    return bits == 4 && in_groups && group_size(weights) == PTQ_MXFP4_BLOCK
               ? ptq_storage_named("mxfp4")
               : NULL;
}

bool ptq_inputs_from_json(const json_t *inputs, ptq_input_rounding *rounding)
{
    const bool floats = ptq_json_says(inputs, "type", "float");
    const bool symmetric = !json_is_false(json_object_get(inputs, "symmetric"));

    *rounding = (ptq_input_rounding){0};
    if (!inputs)
        return true;
    rounding->dynamic = json_is_true(json_object_get(inputs, "dynamic")) ||
                        ptq_json_says(inputs, "dynamic", "local");
    rounding->block = group_size(inputs) <= INT32_MAX ? group_size(inputs) : 0;
    if (ptq_json_get_real(inputs, "num_bits", 8) != 8) {
        rounding->type = PTQ_F4E2M1;
        return ptq_float_storage_from_json(inputs) && rounding->dynamic;
    }
    rounding->type = floats ? PTQ_F8E4M3 : PTQ_I8;
    if (!rounding->dynamic)
        return ptq_json_says(inputs, "strategy", "tensor") && (symmetric || !floats);
    if (ptq_json_says(inputs, "strategy", "group"))
        return symmetric && floats && rounding->block &&
               !ptq_json_says(inputs, "scale_dtype", "torch.uint8");
    return symmetric && ptq_json_says(inputs, "strategy", "token");
}

/* Takes `dynamic` over. */
static json_t *arguments_for(unsigned bits, bool floats, bool symmetric, const char *strategy,
                             size_t group, json_t *dynamic)
{
    const bool is_nvfp4 = floats && bits == 4 && group == PTQ_NVFP4_BLOCK;
    const char *scale_type = is_nvfp4 ? E4M3_NAME : floats && bits == 4 ? "torch.uint8" : NULL;

    return json_pack("{sisssbsssososs*}", "num_bits", (int)bits, "type", floats ? "float" : "int",
                     "symmetric", symmetric, "strategy", is_nvfp4 ? "tensor_group" : strategy,
                     "group_size", group ? json_integer((json_int_t)group) : json_null(), "dynamic",
                     dynamic, "scale_dtype", scale_type);
}

json_t *ptq_inputs_to_json(const ptq_input_rounding *rounding)
{
    const bool is_local = rounding->dynamic && rounding->scale != 0;

    if (!rounding->type)
        return json_null();
    return arguments_for(
        ptq_dtypes[rounding->type].bits, rounding->type != PTQ_I8, !rounding->asymmetric,
        rounding->block     ? "group"
        : rounding->dynamic ? "token"
                            : "tensor",
        rounding->block, is_local ? json_string("local") : json_boolean(rounding->dynamic));
}

static json_t *weights_to_json(const ptq_qmatrix *matrix)
{
    const ptq_grid *grid = &matrix->grid;
    const bool floats = matrix->storage->family == &ptq_float_family;
    const bool groups = matrix->storage->grid.block || grid->block < matrix->columns;

    if (!matrix->tile_rows)
        return arguments_for(matrix->storage->bits, floats, !matrix->zeros.type,
                             groups                           ? "group"
                             : matrix->scales.shape.rank == 1 ? "tensor"
                                                              : "channel",
                             groups ? grid->block : 0, json_false());

    json_t *weights = arguments_for(matrix->storage->bits, floats, true, "block", 0, json_false());
    if (json_object_set_new(
            weights, "block_structure",
            json_pack("[II]", (json_int_t)matrix->tile_rows, (json_int_t)grid->block)) == 0)
        return weights;
    json_decref(weights);
    return NULL;
}

static const char *format_of(const ptq_qmatrix *matrix)
{
    if (matrix->codes.type == PTQ_U8)
        return matrix->grid.power_scales ? "mxfp4-pack-quantized" : "nvfp4-pack-quantized";
    if (matrix->codes.type == PTQ_F8E4M3)
        return "float-quantized";
    return matrix->codes.type == PTQ_I32 ? "pack-quantized" : "int-quantized";
}

json_t *ptq_group_to_json(const ptq_qmatrix *matrix)
{
    return json_pack("{sssoso}", "format", format_of(matrix), "weights", weights_to_json(matrix),
                     "input_activations", ptq_inputs_to_json(&matrix->input));
}
