#include "api/arguments.h"

#include <ptq/context.h>

#include <string.h>

static const ptq_dtype dtypes[] = {
    [PTQ_ELEMENT_UNKNOWN] = PTQ_NO_TYPE, [PTQ_ELEMENT_FLOAT32] = PTQ_F32,
    [PTQ_ELEMENT_FLOAT16] = PTQ_F16,     [PTQ_ELEMENT_BFLOAT16] = PTQ_BF16,
    [PTQ_ELEMENT_FLOAT64] = PTQ_F64,     [PTQ_ELEMENT_INT4] = PTQ_I4,
    [PTQ_ELEMENT_UINT4] = PTQ_U4,        [PTQ_ELEMENT_INT8] = PTQ_I8,
    [PTQ_ELEMENT_UINT8] = PTQ_U8,        [PTQ_ELEMENT_INT16] = PTQ_I16,
    [PTQ_ELEMENT_UINT16] = PTQ_U16,      [PTQ_ELEMENT_INT32] = PTQ_I32,
    [PTQ_ELEMENT_UINT32] = PTQ_U32,      [PTQ_ELEMENT_INT64] = PTQ_I64,
    [PTQ_ELEMENT_UINT64] = PTQ_U64,      [PTQ_ELEMENT_BOOL] = PTQ_BOOL,
};

static size_t size_of(const void *sized)
{
    return *(const size_t *)sized;
}

/* How many bytes after the size both versions of the struct have. */
static ptq_status find_shared(const void *given, const void *known, const char *initializer,
                              size_t *shared, ptq_error *err)
{
    enum { LARGEST_STRUCT = 4096 }; /* beyond it, the size was never set */
    const size_t size = size_of(given);

    if (size <= sizeof size || size % sizeof size || size > LARGEST_STRUCT)
        return ptq_fail(err, PTQ_ERR_USAGE, "a struct's size is %zu; start from %s", size,
                        initializer);
    *shared = PTQ_MIN(size, size_of(known)) - sizeof size;
    return PTQ_OK;
}

static ptq_status too_new(ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_USAGE, "the options need a later version than %s", ptq_version());
}

ptq_status ptq_sized_read(const void *given, void *known, const char *initializer, ptq_error *err)
{
    size_t shared;

    if (!given)
        return PTQ_OK;
    PTQ_TRY(find_shared(given, known, initializer, &shared, err));
    for (size_t i = size_of(known); i < size_of(given); i++)
        if (((const uint8_t *)given)[i])
            return too_new(err);
    memcpy((size_t *)known + 1, (const size_t *)given + 1, shared);
    return PTQ_OK;
}

ptq_status ptq_sized_write(const void *known, void *given, const char *initializer, ptq_error *err)
{
    size_t shared;

    PTQ_TRY(find_shared(given, known, initializer, &shared, err));
    memset((size_t *)given + 1, 0, size_of(given) - sizeof(size_t));
    memcpy((size_t *)given + 1, (const size_t *)known + 1, shared);
    return PTQ_OK;
}

ptq_status ptq_flags_check(uint64_t flags, uint64_t known, ptq_error *err)
{
    return flags & ~known ? too_new(err) : PTQ_OK;
}

ptq_element ptq_element_of(ptq_dtype type)
{
    for (size_t element = 0; element < PTQ_COUNT(dtypes); element++)
        if (dtypes[element] == type)
            return (ptq_element)element;
    return PTQ_ELEMENT_UNKNOWN;
}

ptq_status ptq_shape_read(int rank, const int64_t *dims, ptq_shape *shape, ptq_error *err)
{
    if (rank < 0 || rank > PTQ_MAX_RANK || (rank && !dims))
        return ptq_fail(err, PTQ_ERR_USAGE, "a tensor has rank %d%s; give at most %d dimensions",
                        rank, dims ? "" : " and no shape", PTQ_MAX_RANK);
    *shape = (ptq_shape){.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape->dims[axis] = dims[axis];
    if (!ptq_shape_valid(shape))
        return ptq_fail(err, PTQ_ERR_USAGE, "no tensor can have the shape %s",
                        ptq_shape_print(shape).text);
    return PTQ_OK;
}

ptq_status ptq_axis_read(int *axis, const ptq_shape *shape, ptq_error *err)
{
    if (*axis < -shape->rank || *axis >= shape->rank)
        return ptq_fail(err, PTQ_ERR_USAGE, "axis %d is outside the shape %s", *axis,
                        ptq_shape_print(shape).text);
    *axis += *axis < 0 ? shape->rank : 0;
    return PTQ_OK;
}

ptq_status ptq_view_read(const ptq_view *view, ptq_strided *strided, ptq_error *err)
{
    ptq_tensor *tensor = &strided->tensor;

    *tensor = (ptq_tensor){.data = (void *)view->data};
    if ((size_t)view->type < PTQ_COUNT(dtypes))
        tensor->type = dtypes[view->type];
    if (!ptq_dtype_size(tensor->type))
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "a view's type is %d; give a ptq_element of whole bytes", (int)view->type);
    PTQ_TRY(ptq_shape_read(view->rank, view->shape, &tensor->shape, err));
    if ((!view->data && ptq_tensor_count(tensor)) ||
        (uintptr_t)view->data % ptq_dtype_size(tensor->type))
        return ptq_fail(err, PTQ_ERR_USAGE, "a view's data is NULL, or not aligned for %s",
                        ptq_dtypes[tensor->type].name);
    strided->strides = ptq_tensor_strides(tensor);
    for (int axis = 0; view->strides && axis < view->rank; axis++)
        strided->strides.of[axis] = view->strides[axis];
    return PTQ_OK;
}

ptq_strided ptq_strided_moved(const ptq_strided *strided, int from, int to)
{
    ptq_strided moved = *strided;

    for (int axis = 0, others = 0; axis < strided->tensor.shape.rank; axis++) {
        others += axis != to && others == from;

        const int source = axis == to ? from : others++;
        moved.tensor.shape.dims[axis] = strided->tensor.shape.dims[source];
        moved.strides.of[axis] = strided->strides.of[source];
    }
    return moved;
}

ptq_status ptq_strided_load(const ptq_strided *strided, ptq_dtype type, ptq_arena *arena,
                            ptq_tensor *tensor, ptq_error *err)
{
    ptq_tensor plain = strided->tensor;
    const ptq_strides strides = ptq_tensor_strides(&plain);
    bool scattered = false;

    for (int axis = 0; axis < plain.shape.rank; axis++)
        scattered |= plain.shape.dims[axis] > 1 && strides.of[axis] != strided->strides.of[axis];
    if (!ptq_tensor_count(&plain)) {
        *tensor = (ptq_tensor){.type = type, .shape = plain.shape};
        return ptq_tensor_alloc(tensor, arena, err);
    }
    if (scattered) {
        PTQ_TRY(ptq_tensor_alloc(&plain, arena, err));
        ptq_copy_strided(plain.data, &strides, strided->tensor.data, &strided->strides,
                         &plain.shape, ptq_dtype_size(plain.type));
    }
    return ptq_tensor_load(&plain, type, arena, tensor, err);
}

ptq_status ptq_view_floats(const ptq_view *view, ptq_arena *arena, ptq_tensor *tensor,
                           ptq_error *err)
{
    ptq_strided strided;

    PTQ_TRY(ptq_view_read(view, &strided, err));
    return ptq_strided_load(&strided, PTQ_F32, arena, tensor, err);
}
