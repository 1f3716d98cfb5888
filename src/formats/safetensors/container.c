#include "formats/safetensors/container.h"

#include "base/files/output.h"
#include "base/json.h"
#include "formats/safetensors/json.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_HEADER = 100 * 1000 * 1000 }; /* the format's own limit */

static const char *const type_names[PTQ_DTYPE_COUNT] = {
    [PTQ_F32] = "F32",   [PTQ_F16] = "F16",        [PTQ_BF16] = "BF16",      [PTQ_F64] = "F64",
    [PTQ_I8] = "I8",     [PTQ_U8] = "U8",          [PTQ_I16] = "I16",        [PTQ_U16] = "U16",
    [PTQ_I32] = "I32",   [PTQ_U32] = "U32",        [PTQ_I64] = "I64",        [PTQ_U64] = "U64",
    [PTQ_BOOL] = "BOOL", [PTQ_F8E4M3] = "F8_E4M3", [PTQ_F8E8M0] = "F8_E8M0",
};

static ptq_status read_entry(const json_t *entry, ptq_bytes data, ptq_tensor *tensor,
                             ptq_error *err)
{
    const json_t *dims = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const size_t begin = ptq_json_count(json_array_get(offsets, 0));
    const size_t end = ptq_json_count(json_array_get(offsets, 1));

    for (ptq_dtype type = 0; type < PTQ_DTYPE_COUNT; type++)
        if (type_names[type] && ptq_json_says(entry, "dtype", type_names[type]))
            tensor->type = type;
    if (!tensor->type)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its type '%s' is not supported; save the model in float32, float16 or "
                        "bfloat16",
                        ptq_json_get_text(entry, "dtype", ""));
    tensor->shape.rank = (int)PTQ_MIN(json_array_size(dims), (size_t)PTQ_MAX_RANK + 1);
    for (int axis = 0; axis < PTQ_MIN(tensor->shape.rank, PTQ_MAX_RANK); axis++)
        tensor->shape.dims[axis] = (int64_t)ptq_json_count(json_array_get(dims, (size_t)axis));
    if (!json_is_array(dims) || !ptq_shape_valid(&tensor->shape) || begin > end ||
        end - begin != ptq_tensor_bytes(tensor))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its shape is impossible, or does not match its size; download it again");
    if (end > data.size)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it ends at byte %zu of %zu, so the file is cut short; download it again",
                        end, data.size);
    tensor->data = (void *)(data.data + begin);
    return PTQ_OK;
}

static ptq_status read_entries(json_t *header, ptq_bytes data, ptq_tensor_set *set,
                               ptq_arena *arena, ptq_error *err)
{
    size_t room = data.size;
    const char *name;
    json_t *entry;

    json_object_foreach(header, name, entry)
    {
        ptq_named_tensor named = {.name = ptq_arena_text(arena, name, strlen(name))};

        PTQ_TRY_MEMORY(named.name, err);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        PTQ_TRY_AT(read_entry(entry, data, &named.tensor, err), err, "tensor '%s'", name);
        if (ptq_tensor_bytes(&named.tensor) > room)
            return ptq_fail(err, PTQ_ERR_MODEL, "its tensors overlap; download it again");
        room -= ptq_tensor_bytes(&named.tensor);
        PTQ_TRY(ptq_tensor_set_add(set, named, arena, err));
    }
    return PTQ_OK;
}

ptq_status ptq_safetensors_read(ptq_bytes file, ptq_tensor_set *set, ptq_arena *arena,
                                ptq_error *err)
{
    uint64_t length = UINT64_MAX;
    json_t *header;

    if (file.size >= sizeof length)
        memcpy(&length, file.data, sizeof length);
    if (length > LONGEST_HEADER || length > file.size - sizeof length)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it is no safetensors file, or is cut short; download it again, or in a "
                        "Git clone run 'git lfs pull'");

    const ptq_bytes text = {file.data + sizeof length, length};
    const ptq_bytes data = {text.data + length, file.size - sizeof length - length};
    PTQ_TRY_AT(ptq_json_parse(text, JSON_REJECT_DUPLICATES, &header, err), err, "its header");

    const ptq_status status = read_entries(header, data, set, arena, err);
    json_decref(header);
    return status;
}

/* Wider types go first, which keeps every tensor aligned. */
static int by_width_and_name(const void *first, const void *second)
{
    const ptq_named_tensor *a = first, *b = second;
    const int wider = (int)ptq_dtypes[b->tensor.type].bits - (int)ptq_dtypes[a->tensor.type].bits;

    return wider ? wider : strcmp(a->name, b->name);
}

static void print_header(const ptq_named_tensor *tensors, size_t count, ptq_buffer *text)
{
    json_t *header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    json_int_t begin = 0;
    int failed = 0;

    for (size_t i = 0; i < count; i++) {
        const ptq_tensor *tensor = &tensors[i].tensor;
        const json_int_t end = begin + (json_int_t)ptq_tensor_bytes(tensor);
        json_t *dims = json_array();

        for (int axis = 0; axis < tensor->shape.rank; axis++)
            failed |= json_array_append_new(dims, json_integer(tensor->shape.dims[axis]));
        failed |= json_object_set_new(header, tensors[i].name,
                                      json_pack("{sssos[II]}", "dtype", type_names[tensor->type],
                                                "shape", dims, "data_offsets", begin, end));
        begin = end;
    }

    ptq_json_encode(failed ? NULL : header, JSON_COMPACT, text);
    json_decref(header);
}

static ptq_status write_with(const char *path, const char *header, const ptq_named_tensor *tensors,
                             size_t count, ptq_error *err)
{
    const uint64_t length = strlen(header), padded = ptq_round_up(length, sizeof length);
    ptq_sink sink;

    PTQ_TRY(ptq_sink_open(&sink, path, err));
    ptq_sink_write(&sink, &padded, sizeof padded);
    ptq_sink_write(&sink, header, length);
    ptq_sink_write(&sink, "       ", padded - length);
    for (size_t i = 0; i < count; i++) {
        ptq_sink_write(&sink, tensors[i].tensor.data, ptq_tensor_bytes(&tensors[i].tensor));
        ptq_tensor_release(&tensors[i].tensor);
    }
    return ptq_sink_close(&sink, err);
}

ptq_status ptq_safetensors_write(const char *path, ptq_named_tensor *tensors, size_t count,
                                 ptq_error *err)
{
    qsort(tensors, count, sizeof *tensors, by_width_and_name);

    ptq_buffer header = {0};
    print_header(tensors, count, &header);

    const ptq_status status =
        header.failed ? ptq_no_memory(err) : write_with(path, header.data, tensors, count, err);
    ptq_buffer_free(&header);
    return status;
}
