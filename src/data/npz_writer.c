#include "data/npy.h"

#include "base/files/output.h"

#include <string.h>
#include <utf8proc.h>
#include <zip.h>

/* 1 January 1980, the earliest that a zip can say, so that the bytes do not depend on the clock. */
enum { FIXED_DATE = 1 << 5 | 1 };

ptq_dtype ptq_numpy_type(ptq_dtype type)
{
    switch (type) {
    case PTQ_BF16:
        return PTQ_F32;
    case PTQ_I4:
        return PTQ_I8;
    case PTQ_U4:
        return PTQ_U8;
    default:
        return ptq_dtype_is_minifloat(type) ? PTQ_F32 : type;
    }
}

static void decode_text(const char *text, int32_t *points)
{
    enum { FIRST_SURROGATE = 0xdc00 };

    for (const uint8_t *at = (const uint8_t *)text; *at; points++) {
        const utf8proc_ssize_t size =
            utf8proc_iterate(at, (utf8proc_ssize_t)strnlen((const char *)at, 4), points);

        if (size < 0)
            *points = FIRST_SURROGATE + *at;
        at += PTQ_MAX(size, 1);
    }
}

ptq_status ptq_npz_texts(const char *name, const char *const *texts, size_t count, ptq_arena *arena,
                         ptq_npz_array *array, ptq_error *err)
{
    size_t longest = 1;

    for (size_t i = 0; i < count; i++)
        longest = PTQ_MAX(longest, strlen(texts[i]));
    *array = (ptq_npz_array){
        name, {.type = PTQ_U32, .shape = {2, {(int64_t)count, (int64_t)longest}}}, .is_text = true};
    PTQ_TRY(ptq_tensor_alloc(&array->tensor, arena, err));
    for (size_t i = 0; i < count; i++)
        decode_text(texts[i], (int32_t *)array->tensor.data + i * longest);
    return PTQ_OK;
}

static ptq_status cannot_write(zip_t *zip, ptq_error *err)
{
    if (zip_error_code_zip(zip_get_error(zip)) == ZIP_ER_MEMORY)
        return ptq_no_memory(err);
    return ptq_fail(err, PTQ_ERR_IO, "cannot write it: %s; check the space on the disk",
                    zip_strerror(zip));
}

/* libzip reads the parts only when the archive is closed, so they live in `arena`. */
static ptq_status make_source(zip_t *zip, const ptq_npz_array *array, ptq_arena *arena,
                              zip_source_t **source, ptq_error *err)
{
    ptq_buffer header = {0};
    ptq_npz_array loaded = *array;

    PTQ_TRY(ptq_tensor_load(&array->tensor, ptq_numpy_type(array->tensor.type), arena,
                            &loaded.tensor, err));
    ptq_npy_print(&loaded, &header);
    const zip_buffer_fragment_t parts[] = {
        {header.failed ? NULL : ptq_arena_copy(arena, header.data, header.size), header.size},
        {loaded.tensor.data, ptq_tensor_bytes(&loaded.tensor)},
    };
    ptq_buffer_free(&header);
    PTQ_TRY_MEMORY(parts[0].data, err);
    *source = zip_source_buffer_fragment(zip, parts, PTQ_COUNT(parts), 0);
    return *source ? PTQ_OK : cannot_write(zip, err);
}

static ptq_status add_array(zip_t *zip, const ptq_npz_array *array, ptq_arena *arena,
                            ptq_error *err)
{
    const char *entry = ptq_arena_printf(arena, "%s.npy", array->name);
    zip_source_t *source;

    PTQ_TRY_MEMORY(entry, err);
    if (strlen(entry) > UINT16_MAX)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "the name '%.40s...' is too long for an .npz; shorten it in the model",
                        array->name);
    PTQ_TRY(make_source(zip, array, arena, &source, err));

    /* A model may list one tensor twice among its outputs. */
    const zip_int64_t index = zip_file_add(zip, entry, source, ZIP_FL_OVERWRITE);
    if (index < 0)
        zip_source_free(source);
    if (index < 0 || zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) != 0 ||
        zip_file_set_dostime(zip, (zip_uint64_t)index, 0, FIXED_DATE, 0) != 0)
        return cannot_write(zip, err);
    return PTQ_OK;
}

static ptq_status write_archive(const char *path, const ptq_npz_array *arrays, size_t count,
                                ptq_error *err)
{
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_EXCL, NULL);
    ptq_arena arena = {0};
    ptq_status status = PTQ_OK;

    PTQ_TRY_MEMORY(zip, err); /* nothing touches the disk yet */
    for (size_t i = 0; i < count && !status; i++)
        status = add_array(zip, &arrays[i], &arena, err);
    if (!status && zip_close(zip) != 0)
        status = cannot_write(zip, err);
    if (status)
        zip_discard(zip);
    ptq_arena_free(&arena);
    return status;
}

static ptq_status write_staged(ptq_staging *staging, const char *path, const ptq_npz_array *arrays,
                               size_t count, ptq_error *err)
{
    PTQ_TRY(ptq_staging_open(staging, path, err));
    PTQ_TRY_AT(write_archive(staging->path, arrays, count, err), err, "%s", path);
    return ptq_staging_publish(staging, err);
}

ptq_status ptq_npz_write(const char *path, const ptq_npz_array *arrays, size_t count,
                         ptq_error *err)
{
    ptq_staging staging;
    const ptq_status status = write_staged(&staging, path, arrays, count, err);

    ptq_staging_close(&staging);
    return status;
}
