/* The quantization_config of compressed-tensors, and the tensors that it stands for. */
#include "formats/safetensors/config.h"
#include "formats/safetensors/schemes.h"
#include "tensor/minifloat.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static bool is_filled(const json_t *object, const char *key)
{
    const json_t *value = ptq_json_get(object, key);

    return value && (!json_is_object(value) || json_object_size(value));
}

static ptq_status refuse(const char *what, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "quantization_config: %s is not supported; start from the float model", what);
}

static bool has_float_weights(const json_t *group)
{
    return strcmp(ptq_json_get_text(ptq_json_get(group, "weights"), "type", "int"), "int") != 0;
}

static ptq_status accept_group(const json_t *group, ptq_error *err)
{
    const json_t *weights = ptq_json_get(group, "weights");

    if (!weights || (has_float_weights(group) ? !ptq_float_storage_from_json(weights)
                                              : ptq_json_says(weights, "strategy", "block")))
        return refuse("this type or strategy of weights", err);
    if (!ptq_inputs_from_json(ptq_json_get(group, "input_activations"), &(ptq_input_rounding){0}))
        return refuse("this kind of input_activations", err);
    return is_filled(group, "output_activations") ? refuse("output_activations", err) : PTQ_OK;
}

/* The method "fp8" has the same tensors as one group of compressed-tensors. */
static ptq_status add_fp8_group(json_t *settings, ptq_error *err)
{
    json_t *tile = ptq_json_get(settings, "weight_block_size");
    const bool dynamic = !ptq_json_says(settings, "activation_scheme", "static");
    json_t *groups =
        json_pack("{s{s[s]s{sssssO?}s{sssbsssO?}}}", "fp8", "targets", "Linear", "weights", "type",
                  "float", "strategy", tile ? "block" : "tensor", "block_structure", tile,
                  "input_activations", "type", "float", "dynamic", dynamic, "strategy",
                  !dynamic ? "tensor"
                  : tile   ? "group"
                           : "token",
                  "group_size", dynamic ? json_array_get(tile, 1) : NULL);

    return json_object_set_new(settings, "config_groups", groups) == 0 ? PTQ_OK
                                                                       : ptq_no_memory(err);
}

ptq_status ptq_compressed_accept(json_t *settings, ptq_error *err)
{
    static const char *const extras[] = {"sparsity_config", "transform_config"};
    const char *method = ptq_json_get_text(settings, "quant_method", "a missing quant_method");
    const json_t *cache = ptq_json_get(settings, "kv_cache_scheme");
    const char *name;
    json_t *group;

    if (strcmp(method, "fp8") == 0)
        PTQ_TRY(add_fp8_group(settings, err));
    else if (strcmp(method, "compressed-tensors") != 0 && strcmp(method, "mxfp4") != 0)
        return refuse(method, err);
    for (size_t i = 0; i < PTQ_COUNT(extras); i++)
        if (is_filled(settings, extras[i]))
            return refuse(extras[i], err);
    if (is_filled(settings, "kv_cache_scheme") &&
        (ptq_float_storage_from_json(cache) != ptq_storage_named("fp8") ||
         json_is_true(json_object_get(cache, "dynamic"))))
        return refuse("a kv_cache_scheme other than static FP8", err);
    json_object_foreach(json_object_get(settings, "config_groups"), name, group)
        PTQ_TRY(accept_group(group, err));
    return PTQ_OK;
}

typedef enum match { MISSES, MAY_MATCH, NAMES_IT } match;

/* A class or a pattern may match. Patterns are Python's, so the tensors have to decide. */
static match match_targets(const json_t *group, const char *name)
{
    match best = MISSES;
    const json_t *target;
    size_t index;

    json_array_foreach(json_object_get(group, "targets"), index, target)
    {
        const char *text = json_is_string(target) ? json_string_value(target) : "";

        if (strcmp(text, name) == 0)
            return NAMES_IT;
        if (strncmp(text, "re:", 3) == 0 || !strchr(text, '.'))
            best = MAY_MATCH;
    }
    return best;
}

static unsigned bits_of(const json_t *group)
{
    const size_t bits = ptq_json_count(json_object_get(ptq_json_get(group, "weights"), "num_bits"));

    return bits <= 32 ? (unsigned)bits : 8;
}

static bool fits_codes(const json_t *group, const ptq_qmatrix *matrix)
{
    const ptq_storage *floats = ptq_float_storage_from_json(ptq_json_get(group, "weights"));

    if (floats)
        return floats->code_type == matrix->codes.type &&
               (!floats->grid.block || floats->grid.scale_type == matrix->scales.type);
    return matrix->codes.type == PTQ_I8 ||
           (matrix->codes.type == PTQ_I32 &&
            (size_t)matrix->codes.shape.dims[1] ==
                ptq_divide_up(matrix->columns * bits_of(group), 32));
}

static ptq_input_rounding inputs_of(const json_t *group)
{
    ptq_input_rounding rounding;

    ptq_inputs_from_json(ptq_json_get(group, "input_activations"), &rounding);
    return rounding;
}

static bool takes_inputs_alike(const json_t *a, const json_t *b)
{
    const ptq_input_rounding first = inputs_of(a), second = inputs_of(b);

    return first.type == second.type && first.dynamic == second.dynamic &&
           first.block == second.block;
}

static ptq_status find_group(const json_t *settings, const ptq_module *module, json_t **found,
                             ptq_error *err)
{
    bool unsure = false;
    const char *name;
    json_t *group;

    *found = NULL;
    json_object_foreach(json_object_get(settings, "config_groups"), name, group)
    {
        const match how = match_targets(group, module->name);

        if (how == MISSES || !fits_codes(group, &module->quantized))
            continue;
        unsure |= *found && !takes_inputs_alike(*found, group);
        *found = group;
        if (how == NAMES_IT)
            return PTQ_OK;
    }
    if (unsure)
        return refuse("a mix of input_activations that only patterns tell apart", err);
    return *found ? PTQ_OK
                  : ptq_fail(err, PTQ_ERR_MODEL, "no group of quantization_config fits its codes");
}

static ptq_tensor take(const ptq_tensor_set *set, const ptq_module *module, const char *suffix)
{
    const ptq_named_tensor *found = ptq_tensor_set_take(set, module->name, suffix);

    return found ? found->tensor : (ptq_tensor){0};
}

/* 0 for all but one positive number. */
static float take_scale(const ptq_tensor_set *set, const ptq_module *module, const char *suffix)
{
    const ptq_tensor scale = take(set, module, suffix);
    const double value =
        scale.type && ptq_tensor_count(&scale) == 1 ? ptq_tensor_real(&scale, 0) : 0;

    return value > 1e-30 ? (float)fmin(value, 1e30) : 0;
}

static ptq_status read_input(const json_t *group, const ptq_tensor_set *set, ptq_module *module,
                             ptq_error *err)
{
    ptq_input_rounding *input = &module->quantized.input;
    const float global = take_scale(set, module, ".input_global_scale");

    *input = inputs_of(group);
    if (input->type == PTQ_F4E2M1 && input->block == PTQ_NVFP4_BLOCK) {
        input->scale = 1 / global;
        return global > 0
                   ? PTQ_OK
                   : ptq_fail(err, PTQ_ERR_MODEL, "it needs one positive input_global_scale");
    }
    if (!input->type || input->dynamic)
        return PTQ_OK;

    const ptq_tensor zero = take(set, module, ".input_zero_point");
    input->scale = take_scale(set, module, ".input_scale");
    input->asymmetric = zero.type && ptq_tensor_count(&zero) == 1;
    if (input->asymmetric)
        input->zero = (int)fmin(fmax(ptq_tensor_real(&zero, 0), INT8_MIN), INT8_MAX);
    return input->scale > 0 ? PTQ_OK
                            : ptq_fail(err, PTQ_ERR_MODEL, "it needs one positive input_scale");
}

static void read_float_grid(const json_t *weights, const ptq_tensor_set *set, ptq_module *module)
{
    const json_t *tile = ptq_json_get(weights, "block_structure");
    const float global = take_scale(set, module, ".weight_global_scale");
    ptq_qmatrix *matrix = &module->quantized;

    matrix->storage = ptq_float_storage_from_json(weights);
    if (global > 0 && matrix->storage->grid.block) /* the grid's levels are doubled */
        matrix->grid.matrix_scale = 0.5F / global;
    if (tile && !matrix->storage->grid.block) {
        matrix->tile_rows = PTQ_MIN(ptq_json_count(json_array_get(tile, 0)), (size_t)INT32_MAX);
        matrix->grid.block = PTQ_MIN(ptq_json_count(json_array_get(tile, 1)), (size_t)INT32_MAX);
    }
}

ptq_status ptq_compressed_read(const json_t *settings, const ptq_tensor_set *set,
                               ptq_module *module, ptq_error *err)
{
    const ptq_tensor inverses = take(set, module, ".weight_scale_inv"); /* they multiply too */
    const ptq_tensor scales = inverses.type ? inverses : take(set, module, ".weight_scale");
    ptq_qmatrix *matrix = &module->quantized;
    json_t *group;

    if (!scales.type)
        return PTQ_OK;
    if (take(set, module, ".weight_g_idx").type)
        return refuse("actorder group", err);

    const size_t groups = scales.shape.rank == 2 ? (size_t)scales.shape.dims[1] : 1;
    *matrix = (ptq_qmatrix){.rows = module->rows,
                            .columns = module->columns,
                            .grid.block = groups ? module->columns / groups : 0,
                            .codes = take(set, module, ".weight_packed"),
                            .scales = scales,
                            .zeros = take(set, module, ".weight_zero_point")};
    if (matrix->codes.type)
        take(set, module, ".weight_shape");
    else
        matrix->codes = take(set, module, ".weight");
    PTQ_TRY(find_group(settings, module, &group, err));
    matrix->storage = ptq_storage_find(&ptq_compressed_family, bits_of(group),
                                       matrix->codes.type == PTQ_I8 ? PTQ_I8 : PTQ_I32);
    if (has_float_weights(group))
        read_float_grid(ptq_json_get(group, "weights"), set, module);
    if (!matrix->storage)
        return ptq_fail(err, PTQ_ERR_MODEL, "codes of %u bits are not supported", bits_of(group));
    PTQ_TRY(read_input(group, set, module, err));
    return ptq_qmatrix_verify(matrix, err);
}

/* All have one scheme, which transformers finds only by such a pattern. */
#define EXPERTS "re:.*experts.*"

/* `members` has a list of names for each of `schemes`. Nonzero when memory runs out. */
static int enrol(const ptq_module *module, const char *target, json_t *schemes, json_t *members)
{
    json_t *scheme = ptq_group_to_json(&module->quantized);
    size_t at = 0;
    int failed = 0;

    while (at < json_array_size(schemes) && !json_equal(json_array_get(schemes, at), scheme))
        at++;
    if (at == json_array_size(schemes))
        failed = json_array_append(schemes, scheme) || json_array_append_new(members, json_array());
    json_decref(scheme);
    return failed || json_array_append_new(json_array_get(members, at), json_string(target));
}

/* One scheme for all goes by the class, as other tools write it. */
static int add_groups(json_t *settings, json_t *schemes, json_t *members)
{
    const char *format = ptq_json_get_text(json_array_get(schemes, 0), "format", "dense");
    json_t *scheme;
    size_t index;
    int failed = 0;

    json_array_foreach(schemes, index, scheme)
    {
        char name[32];

        snprintf(name, sizeof name, "group_%zu", index);
        format = ptq_json_says(scheme, "format", format) ? format : "mixed-precision";
        failed |= json_object_set_new(scheme, "targets",
                                      json_array_size(schemes) == 1
                                          ? json_pack("[s]", "Linear")
                                          : json_incref(json_array_get(members, index)));
        failed |= json_object_set(json_object_get(settings, "config_groups"), name, scheme);
    }
    return failed | json_object_set_new(settings, "format", json_string(format));
}

/* Nonzero when memory runs out. */
static int enrol_or_ignore(const ptq_module *module, const char *name, json_t *settings,
                           json_t *schemes, json_t *members)
{
    return module->quantized.rows
               ? enrol(module, name, schemes, members)
               : json_array_append_new(json_object_get(settings, "ignore"), json_string(name));
}

/* Where the keys are the values too, vLLM loads them twice, and wants a scheme for both names. */
static int enrol_as_values(const ptq_module *keys, json_t *settings, json_t *schemes,
                           json_t *members)
{
    char name[128];

    snprintf(name, sizeof name, "%.*sv_proj", (int)(strlen(keys->name) - strlen("k_proj")),
             keys->name);
    return enrol_or_ignore(keys, name, settings, schemes, members);
}

ptq_status ptq_compressed_describe(const ptq_decoder *decoder, bool rounds_cache, json_t **settings,
                                   ptq_error *err)
{
    json_t *schemes = json_array(), *members = json_array();
    int failed = 0;

    *settings = json_pack("{sssss{}s[]}", "quant_method", "compressed-tensors",
                          "quantization_status", "compressed", "config_groups", "ignore");
    for (size_t i = 0; i < decoder->modules.count; i++) {
        const ptq_module *module = &decoder->modules.items[i];

        if (!module->columns || module->role == PTQ_EMBEDDING)
            continue;
        if (!module->quantized.rows || !ptq_module_is_expert(decoder, module))
            failed |= enrol_or_ignore(module, module->name, *settings, schemes, members);
        else if (module->role == PTQ_GATE && !module->block && !module->expert)
            failed |= enrol(module, EXPERTS, schemes, members);
        if (module->role == PTQ_KEY && module[1].role != PTQ_VALUE)
            failed |= enrol_as_values(module, *settings, schemes, members);
    }
    /* transformers renames a head as it loads, and makes those that the model does not use. */
    if (decoder->family->names[PTQ_HEAD] || (decoder->pooling.type && !decoder->family->is_encoder))
        failed |=
            json_array_append_new(json_object_get(*settings, "ignore"), json_string("lm_head"));
    if (decoder->family->is_encoder && ptq_decoder_embeds(decoder))
        failed |= json_array_append_new(json_object_get(*settings, "ignore"),
                                        json_string("pooler.dense"));
    failed |= add_groups(*settings, schemes, members);
    if (rounds_cache)
        failed |=
            json_object_set_new(*settings, "kv_cache_scheme",
                                ptq_inputs_to_json(&(ptq_input_rounding){.type = PTQ_F8E4M3}));
    if (failed || !(json_array_size(schemes) || rounds_cache)) {
        json_decref(*settings);
        *settings = NULL;
    }
    json_decref(schemes);
    json_decref(members);
    return failed ? ptq_no_memory(err) : PTQ_OK;
}
