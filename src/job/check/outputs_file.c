/* A model's outputs as a file for the user's metric. Its form is the same whether or not their
 * shapes differ between samples, so that a scorer needs no second case. */
#include "data/scratch.h"
#include "job/check/user_metric.h"

#include <string.h>

typedef PTQ_LIST(ptq_npz_array) array_list;

static ptq_status list_shapes(ptq_inference *inference, size_t output, ptq_npz_array *shapes,
                              ptq_error *err)
{
    const ptq_values *outputs = &inference->reference->outputs;
    const int rank = inference->results[output].shape.rank;

    *shapes = (ptq_npz_array){
        ptq_arena_printf(&inference->arena, "%s.shape", outputs->items[output]->name),
        .tensor = {.type = PTQ_I64, .shape = {2, {(int64_t)inference->count, rank}}}};
    PTQ_TRY_MEMORY(shapes->name, err);
    PTQ_TRY(ptq_tensor_alloc(&shapes->tensor, &inference->arena, err));

    int64_t *to = shapes->tensor.data;
    for (size_t turn = 0; turn < inference->count; turn++)
        to = mempcpy(to, inference->results[turn * outputs->count + output].shape.dims,
                     (size_t)rank * sizeof *to);
    return PTQ_OK;
}

static ptq_status add_beside_outputs(ptq_inference *inference, array_list *arrays,
                                     ptq_npz_array array, ptq_error *err)
{
    const ptq_values *outputs = &inference->reference->outputs;

    for (size_t i = 0; i < outputs->count; i++)
        if (strcmp(outputs->items[i]->name, array.name) == 0)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "its file needs the name '%s', which an output has; rename the output",
                            array.name);
    PTQ_PUSH(*arrays, &inference->arena, err, array);
    return PTQ_OK;
}

static ptq_status list_arrays(ptq_scored *scored, array_list *arrays, ptq_error *err)
{
    ptq_inference *inference = &scored->inference;
    const size_t outputs = inference->reference->outputs.count, count = inference->count;
    ptq_arena *arena = &inference->arena;
    ptq_npz_array array;

    for (size_t i = 0; i < outputs; i++) {
        PTQ_TRY(ptq_inference_join(inference, i, true, &array, err));
        PTQ_PUSH(*arrays, arena, err, array);
    }
    for (size_t i = 0; i < outputs; i++) {
        PTQ_TRY(list_shapes(inference, i, &array, err));
        PTQ_TRY(add_beside_outputs(inference, arrays, array, err));
    }
    array = (ptq_npz_array){"sample.index",
                            .tensor = {PTQ_I64, {1, {(int64_t)count}}, .data = scored->indices}};
    PTQ_TRY(add_beside_outputs(inference, arrays, array, err));
    PTQ_TRY(ptq_npz_texts("sample.file", scored->files, count, arena, &array, err));
    PTQ_TRY(add_beside_outputs(inference, arrays, array, err));
    PTQ_TRY(ptq_npz_texts("sample.name", scored->names, count, arena, &array, err));
    return add_beside_outputs(inference, arrays, array, err);
}

ptq_status ptq_scored_save(ptq_scored *scored, ptq_staging *staging, ptq_error *err)
{
    const char *path = ptq_arena_printf(&scored->inference.arena, "%s/%s.npz", ptq_scratch_folder(),
                                        scored->is_quantized ? "quantized" : "float");
    array_list arrays = {0};

    PTQ_TRY_MEMORY(path, err);
    PTQ_TRY(list_arrays(scored, &arrays, err));
    PTQ_TRY(ptq_staging_open(staging, path, err));
    return ptq_npz_write(staging->path, arrays.items, arrays.count, err);
}
