#include "data/array_file.h"

#include "data/cast.h"
#include "tensor/strided.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Rows in Fortran order are gathered this much at a time. */
enum { REORDER_BYTES = 8 << 20 };

static size_t row_elements(const ptq_array *array)
{
    return ptq_shape_span(&array->header.shape, 1, array->header.shape.rank);
}

static size_t row_bytes(const ptq_array *array)
{
    return row_elements(array) * ptq_dtype_size(array->header.type);
}

/* Equal runs of an array's bytes, a fixed distance apart. */
typedef struct runs {
    uint64_t start, stride;
    size_t count, size;
} runs;

static ptq_status read_at(int descriptor, uint64_t offset, uint8_t *to, size_t size, ptq_error *err)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(descriptor, to + done, size - done, (off_t)(offset + done));

        if (got < 0)
            return ptq_fail(err, PTQ_ERR_IO, "cannot read it: %s", strerror(errno));
        if (got == 0)
            return ptq_fail(err, PTQ_ERR_DATA, "it ends before its last value; save it again");
        done += (size_t)got;
    }
    return PTQ_OK;
}

static ptq_status read_runs(const ptq_array *array, runs wanted, uint8_t *to, ptq_error *err)
{
    const int descriptor =
        array->scratch ? array->scratch->descriptor : open(array->path, O_RDONLY | O_CLOEXEC);
    ptq_status status = PTQ_OK;

    if (descriptor < 0)
        return ptq_fail(err, PTQ_ERR_IO, "cannot open it again: %s", strerror(errno));
    if (wanted.size == wanted.stride)
        wanted = (runs){.start = wanted.start, .count = 1, .size = wanted.count * wanted.size};
    for (size_t i = 0; i < wanted.count && !status; i++)
        status = read_at(descriptor, array->offset + wanted.start + i * wanted.stride,
                         to + i * wanted.size, wanted.size, err);
    if (!array->scratch)
        close(descriptor);
    return status;
}

static ptq_strides fortran_strides(const ptq_shape *shape)
{
    ptq_strides strides = {{0}};

    for (int axis = 0; axis < shape->rank; axis++)
        strides.of[axis] = (int64_t)ptq_shape_span(shape, 0, axis);
    return strides;
}

static ptq_status reorder(ptq_array *array, size_t count, ptq_arena *arena, ptq_scratch *scratch,
                          ptq_error *err)
{
    const size_t element = ptq_dtype_size(array->header.type), row = row_bytes(array);
    const size_t at_once = PTQ_MIN(count, ptq_divide_up(REORDER_BYTES, row));
    const uint64_t offset = scratch->size;
    uint8_t *gathered, *ordered;

    PTQ_TRY(ptq_scratch_admit(scratch, count * row, err));
    PTQ_NEW(gathered, arena, at_once * row, err);
    PTQ_NEW(ordered, arena, at_once * row, err);
    for (size_t first = 0; first < count; first += at_once) {
        const size_t rows = PTQ_MIN(at_once, count - first);
        const runs columns = {.start = first * element,
                              .stride = ptq_rows_count(array) * element,
                              .count = row_elements(array),
                              .size = rows * element};
        ptq_tensor part = {.shape = array->header.shape};

        part.shape.dims[0] = (int64_t)rows;
        const ptq_strides to = ptq_tensor_strides(&part), from = fortran_strides(&part.shape);
        PTQ_TRY(read_runs(array, columns, gathered, err));
        ptq_copy_strided(ordered, &to, gathered, &from, &part.shape, element);
        PTQ_TRY(ptq_scratch_append(scratch, ordered, rows * row, err));
    }
    array->header.fortran_order = false;
    array->scratch = scratch;
    array->offset = offset;
    return PTQ_OK;
}

ptq_status ptq_rows_prepare(ptq_array *array, size_t count, ptq_scratch *scratch, ptq_error *err)
{
    const bool scattered = array->header.fortran_order && row_elements(array) > 1;
    ptq_arena arena = {0};
    ptq_status status = PTQ_OK;

    if (array->compressed)
        status = ptq_array_inflate(
            array, (scattered ? ptq_rows_count(array) : count) * row_bytes(array), scratch, err);
    if (!status && scattered)
        status = reorder(array, count, &arena, scratch, err);
    ptq_arena_free(&arena);
    return ptq_array_locate(array, status, err);
}

static void swap_bytes(uint8_t *data, size_t count, size_t size)
{
    for (uint8_t *element = data; element < data + count * size; element += size)
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            const uint8_t byte = element[low];

            element[low] = element[high];
            element[high] = byte;
        }
}

static ptq_status read_values(const ptq_array *array, size_t first, ptq_arena *arena,
                              ptq_tensor *tensor, ptq_error *err)
{
    ptq_tensor stored = {.type = array->header.type, .shape = tensor->shape};
    const runs all = {
        .start = first * row_bytes(array), .count = 1, .size = ptq_tensor_bytes(&stored)};

    PTQ_TRY_MEMORY(stored.data = ptq_arena_reserve(arena, all.size, 1), err);
    PTQ_TRY(read_runs(array, all, stored.data, err));
    if (array->header.big_endian)
        swap_bytes(stored.data, ptq_tensor_count(&stored), ptq_dtype_size(stored.type));
    return ptq_cast(&stored, tensor->type, arena, tensor, err);
}

ptq_status ptq_rows_read(const ptq_array *array, size_t first, ptq_arena *arena, ptq_tensor *tensor,
                         ptq_error *err)
{
    return ptq_array_locate(array, read_values(array, first, arena, tensor, err), err);
}
