#include "tensor/tensor.h"

#include "base/files/mapping.h"
#include "tensor/convert.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

const ptq_dtype_traits ptq_dtypes[PTQ_DTYPE_COUNT] = {
    [PTQ_NO_TYPE] = {"unknown", 0, false, false, 0, 0},
    [PTQ_F32] = {"float32", 32, true, true, 0, 0},
    [PTQ_F16] = {"float16", 16, true, true, 0, 0},
    [PTQ_BF16] = {"bfloat16", 16, true, true, 0, 0},
    [PTQ_F64] = {"float64", 64, true, true, 0, 0},
    [PTQ_I4] = {"int4", 4, false, true, -8, 7},
    [PTQ_U4] = {"uint4", 4, false, false, 0, 15},
    [PTQ_I8] = {"int8", 8, false, true, INT8_MIN, INT8_MAX},
    [PTQ_U8] = {"uint8", 8, false, false, 0, UINT8_MAX},
    [PTQ_I16] = {"int16", 16, false, true, INT16_MIN, INT16_MAX},
    [PTQ_U16] = {"uint16", 16, false, false, 0, UINT16_MAX},
    [PTQ_I32] = {"int32", 32, false, true, INT32_MIN, INT32_MAX},
    [PTQ_U32] = {"uint32", 32, false, false, 0, UINT32_MAX},
    [PTQ_I64] = {"int64", 64, false, true, INT64_MIN, INT64_MAX},
    [PTQ_U64] = {"uint64", 64, false, false, 0, INT64_MAX},
    [PTQ_BOOL] = {"bool", 8, false, false, 0, 1},
    [PTQ_F8E4M3] = {"float8_e4m3fn", 8, true, true, 0, 0},
    [PTQ_F8E4M3FNUZ] = {"float8_e4m3fnuz", 8, true, true, 0, 0},
    [PTQ_F8E5M2] = {"float8_e5m2", 8, true, true, 0, 0},
    [PTQ_F8E5M2FNUZ] = {"float8_e5m2fnuz", 8, true, true, 0, 0},
    [PTQ_F8E8M0] = {"float8_e8m0fnu", 8, true, false, 0, 0},
    [PTQ_F4E2M1] = {"float4_e2m1fn", 4, true, true, 0, 0},
    [PTQ_SEQUENCE] = {"a sequence", 8, false, false, 0, UINT8_MAX},
};

bool ptq_shape_valid(const ptq_shape *shape)
{
    int64_t count = 1;

    if (shape->rank < 0 || shape->rank > PTQ_MAX_RANK)
        return false;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0 || shape->dims[axis] > PTQ_MAX_ELEMENTS / count)
            return false;
        count *= PTQ_MAX(shape->dims[axis], 1);
    }
    return true;
}

bool ptq_shape_equal(const ptq_shape *a, const ptq_shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis])
            return false;
    return true;
}

size_t ptq_shape_span(const ptq_shape *shape, int first, int end)
{
    size_t count = 1;

    for (int axis = first; axis < end; axis++)
        count *= (size_t)shape->dims[axis];
    return count;
}

size_t ptq_shape_count(const ptq_shape *shape)
{
    return ptq_shape_span(shape, 0, shape->rank);
}

bool ptq_shape_broadcast(const ptq_shape *a, const ptq_shape *b, ptq_shape *result)
{
    ptq_shape wide = {.rank = PTQ_MAX(a->rank, b->rank)};

    for (int back = 1; back <= wide.rank; back++) {
        const int64_t left = back <= a->rank ? a->dims[a->rank - back] : 1;
        const int64_t right = back <= b->rank ? b->dims[b->rank - back] : 1;

        if (left != right && left != 1 && right != 1)
            return false;
        wide.dims[wide.rank - back] = left == 1 ? right : left;
    }
    *result = wide;
    return true;
}

ptq_shape_text ptq_shape_print(const ptq_shape *shape)
{
    ptq_shape_text out = {"["};
    size_t at = 1;

    for (int axis = 0; axis < shape->rank; axis++) {
        const char *comma = axis ? ", " : "";
        const size_t room = sizeof out.text - at;

        if (shape->dims[axis] == -1)
            at += (size_t)snprintf(out.text + at, room, "%s?", comma);
        else
            at += (size_t)snprintf(out.text + at, room, "%s%" PRId64, comma, shape->dims[axis]);
    }
    out.text[at] = ']';
    return out;
}

size_t ptq_tensor_count(const ptq_tensor *tensor)
{
    return ptq_shape_count(&tensor->shape);
}

size_t ptq_tensor_bytes(const ptq_tensor *tensor)
{
    return ptq_divide_up(ptq_tensor_count(tensor) * ptq_dtypes[tensor->type].bits, 8);
}

ptq_status ptq_tensor_alloc(ptq_tensor *tensor, ptq_arena *arena, ptq_error *err)
{
    tensor->mapped = false;
    tensor->data = ptq_arena_alloc(arena, ptq_tensor_bytes(tensor), 1);
    return tensor->data ? PTQ_OK : ptq_no_memory_for(err, ptq_tensor_bytes(tensor), 1);
}

ptq_status ptq_tensor_load(const ptq_tensor *source, ptq_dtype type, ptq_arena *arena,
                           ptq_tensor *loaded, ptq_error *err)
{
    const ptq_tensor original = *source;

    *loaded = original;
    if (type == original.type && (uintptr_t)original.data % PTQ_MAX(ptq_dtype_size(type), 1) == 0)
        return PTQ_OK;
    loaded->type = type;
    PTQ_TRY(ptq_tensor_alloc(loaded, arena, err));
    ptq_convert(loaded->data, type, original.data, original.type, ptq_tensor_count(&original));
    ptq_tensor_release(&original);
    return PTQ_OK;
}

void ptq_tensor_release(const ptq_tensor *tensor)
{
    if (tensor->mapped)
        ptq_file_release((ptq_bytes){tensor->data, ptq_tensor_bytes(tensor)});
}

int64_t ptq_tensor_int(const ptq_tensor *tensor, size_t index)
{
    return ptq_element_int(tensor->data, tensor->type, index);
}

double ptq_tensor_real(const ptq_tensor *tensor, size_t index)
{
    return ptq_element_real(tensor->data, tensor->type, index);
}

bool ptq_tensor_is_below(const ptq_tensor *tensor, float limit)
{
    const size_t count = ptq_tensor_count(tensor);
    const float *values = tensor->data;
    int below = 1;

    if (tensor->type == PTQ_F32)
        for (size_t i = 0; i < count; i++)
            below &= (values[i] > -INFINITY) & (values[i] < limit);
    else if (ptq_dtypes[tensor->type].is_float)
        for (size_t i = 0; i < count; i++)
            below &= isfinite(ptq_tensor_real(tensor, i)) && ptq_tensor_real(tensor, i) < limit;
    return below;
}
