#include "data/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1, LENGTH_AT = MAGIC_SIZE + 2, DATA_ALIGNMENT = 64 };

static const char *const type_codes[PTQ_DTYPE_COUNT] = {
    [PTQ_F16] = "f2", [PTQ_F32] = "f4", [PTQ_F64] = "f8", [PTQ_BOOL] = "b1",
    [PTQ_I8] = "i1",  [PTQ_I16] = "i2", [PTQ_I32] = "i4", [PTQ_I64] = "i8",
    [PTQ_U8] = "u1",  [PTQ_U16] = "u2", [PTQ_U32] = "u4", [PTQ_U64] = "u8",
};

static ptq_status damaged(ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_DATA, "its header is damaged; save it again with NumPy");
}

/* Moves past blanks, and then past `token` if it is next. */
static bool take(const char **at, const char *token)
{
    const size_t length = strlen(token);

    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, length) != 0)
        return false;
    *at += length;
    return true;
}

static bool take_quote(const char **at)
{
    return take(at, "'") || take(at, "\"");
}

static bool take_key(const char **at, const char *key)
{
    const char *after = *at;

    if (!take_quote(&after) || !take(&after, key) || !take_quote(&after) || !take(&after, ":"))
        return false;
    *at = after;
    return true;
}

static ptq_status parse_type(const char **at, ptq_npy_header *header, ptq_error *err)
{
    if (take(at, "["))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is a structured array; save each field as an array of its own");
    if (!take_quote(at))
        return damaged(err);
    header->big_endian = **at == '>';
    *at += strspn(*at, "<>|=");

    const char *code = *at;
    for (ptq_dtype type = 0; type < PTQ_DTYPE_COUNT; type++, *at = code)
        if (type_codes[type] && take(at, type_codes[type]) && take_quote(at)) {
            header->type = type;
            return PTQ_OK;
        }
    if (*code == 'O')
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is an object array, which only pickle can load; save arrays of "
                        "numbers, with a file for each sample if their shapes differ");
    return ptq_fail(err, PTQ_ERR_DATA,
                    "its type '%.*s' is not supported; save floats, integers or booleans, as with "
                    "array.astype('float32')",
                    (int)strspn(code, "bcfimuMSUV0123456789"), code);
}

static ptq_status parse_shape(const char **at, ptq_shape *shape, ptq_error *err)
{
    if (!take(at, "("))
        return damaged(err);
    for (shape->rank = 0; !take(at, ")"); take(at, ",")) {
        char *end;

        if (**at < '0' || **at > '9')
            return damaged(err);
        if (shape->rank == PTQ_MAX_RANK)
            return ptq_fail(err, PTQ_ERR_DATA, "it has more than %d axes; reshape it",
                            PTQ_MAX_RANK);
        shape->dims[shape->rank++] = strtoll(*at, &end, 10);
        *at = end;
        take(at, "L"); /* from Python 2 */
    }
    if (!ptq_shape_valid(shape))
        return ptq_fail(err, PTQ_ERR_DATA, "its shape %s is impossibly large; save it again",
                        ptq_shape_print(shape).text);
    return PTQ_OK;
}

static ptq_status parse_dictionary(const char *at, ptq_npy_header *header, ptq_error *err)
{
    bool has_shape = false, has_order = false;

    if (!take(&at, "{"))
        return damaged(err);
    for (; !take(&at, "}"); take(&at, ",")) {
        if (take_key(&at, "descr")) {
            PTQ_TRY(parse_type(&at, header, err));
        } else if (take_key(&at, "shape")) {
            PTQ_TRY(parse_shape(&at, &header->shape, err));
            has_shape = true;
        } else if (take_key(&at, "fortran_order")) {
            header->fortran_order = take(&at, "True");
            has_order = header->fortran_order || take(&at, "False");
        } else {
            return damaged(err);
        }
    }
    return header->type != PTQ_NO_TYPE && has_shape && has_order ? PTQ_OK : damaged(err);
}

ptq_status ptq_npy_parse(ptq_bytes head, uint64_t file_size, ptq_npy_header *header, ptq_error *err)
{
    char text[PTQ_MOST_NPY_HEADER];
    uint32_t length = 0;

    if (head.size < LENGTH_AT + sizeof length || memcmp(head.data, magic, MAGIC_SIZE) != 0)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is not in NumPy's format; write it with numpy.save or numpy.savez");
    const size_t length_size = head.data[MAGIC_SIZE] == 1 ? 2 : 4;
    const size_t text_at = LENGTH_AT + length_size;
    memcpy(&length, head.data + LENGTH_AT, length_size);

    const size_t available = PTQ_MIN(length, PTQ_MIN(head.size, sizeof text) - text_at);
    memcpy(text, head.data + text_at, available);
    text[available] = 0;
    *header = (ptq_npy_header){.size = text_at + length};
    PTQ_TRY(parse_dictionary(text, header, err));

    const uint64_t needed =
        header->size + ptq_shape_count(&header->shape) * ptq_dtype_size(header->type);
    if (needed > file_size)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s %s takes %" PRIu64 " bytes, but it has %" PRIu64
                        "; it is truncated, so copy or save it again",
                        ptq_dtypes[header->type].name, ptq_shape_print(&header->shape).text, needed,
                        file_size);
    return PTQ_OK;
}

void ptq_npy_print(const ptq_npz_array *array, ptq_buffer *header)
{
    enum { TEXT_AT = LENGTH_AT + sizeof(uint16_t) };
    const ptq_tensor *tensor = &array->tensor;
    const int rank = tensor->shape.rank - array->is_text;

    ptq_buffer_append(header, magic, MAGIC_SIZE);
    ptq_buffer_append(header, (const uint8_t[]){1, 0, 0, 0}, TEXT_AT - MAGIC_SIZE);
    if (array->is_text)
        ptq_buffer_printf(header, "{'descr': '<U%" PRId64, tensor->shape.dims[rank]);
    else
        ptq_buffer_printf(header, "{'descr': '%c%s", ptq_dtype_size(tensor->type) == 1 ? '|' : '<',
                          type_codes[tensor->type]);
    ptq_buffer_printf(header, "', 'fortran_order': False, 'shape': (");
    for (int axis = 0; axis < rank; axis++)
        ptq_buffer_printf(header, "%" PRId64 ", ", tensor->shape.dims[axis]);
    ptq_buffer_printf(header, ")}");
    ptq_buffer_printf(header, "%*s", (int)(DATA_ALIGNMENT - header->size % DATA_ALIGNMENT), "\n");
    if (!header->failed)
        memcpy(header->data + LENGTH_AT, &(uint16_t){header->size - TEXT_AT}, sizeof(uint16_t));
}
