#include "formats/gguf/imatrix.h"

#include "formats/gguf/container.h"
#include "formats/gguf/gguf.h"
#include "tensor/convert.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

static ptq_status refuse_damaged(ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_DATA,
                    "the importance matrix is cut short or damaged; make or download it again");
}

/* Each of the `counts` divides an equal run of the `sums`. Both are float32, at any alignment. */
static ptq_status add_entry(ptq_imatrix *matrix, ptq_bytes name, ptq_bytes sums, ptq_bytes counts,
                            ptq_arena *arena, ptq_error *err)
{
    const size_t groups = counts.size / sizeof(float);
    ptq_imatrix_entry entry = {ptq_arena_text(arena, (const char *)name.data, name.size),
                               .count = sums.size / sizeof(float)};

    PTQ_TRY_MEMORY(entry.name, err);
    if (!entry.count || !groups || entry.count % groups)
        return refuse_damaged(err);
    PTQ_NEW(entry.means, arena, entry.count, err);
    for (size_t i = 0; i < entry.count; i++) {
        const double count = ptq_element_real(counts.data, PTQ_F32, i / (entry.count / groups));

        entry.means[i] = count >= 1 ? (float)(ptq_element_real(sums.data, PTQ_F32, i) / count) : 1;
        if (!(entry.means[i] >= 0 && entry.means[i] < INFINITY))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "'%s' has an importance that is negative or not finite; make the "
                            "matrix again, from the model in BF16 or F32",
                            entry.name);
    }
    PTQ_PUSH(matrix->entries, arena, err, entry);
    return PTQ_OK;
}

static ptq_bytes floats_of(const ptq_named_tensor *named)
{
    return named && named->tensor.type == PTQ_F32
               ? (ptq_bytes){named->tensor.data, ptq_tensor_bytes(&named->tensor)}
               : (ptq_bytes){0};
}

static ptq_status parse_gguf(ptq_bytes file, ptq_imatrix *matrix, ptq_arena *arena, ptq_error *err)
{
    ptq_gguf gguf = {0};
    const ptq_status status = ptq_gguf_parse(file, &gguf, arena, err);

    PTQ_TRY(status == PTQ_ERR_MODEL ? PTQ_ERR_DATA : status);
    for (size_t i = 0; i < gguf.tensors.all.count; i++) {
        const ptq_named_tensor *sums = gguf.tensors.all.items[i];

        if (fnmatch("*.in_sum2", sums->name, 0) != 0)
            continue;
        const ptq_bytes name = {(const uint8_t *)sums->name,
                                strlen(sums->name) - strlen(".in_sum2")};
        const char *counts = ptq_arena_printf(arena, "%.*s.counts", (int)name.size, sums->name);
        PTQ_TRY_MEMORY(counts, err);
        PTQ_TRY(add_entry(matrix, name, floats_of(sums),
                          floats_of(ptq_names_get(&gguf.tensors.by_name, counts)), arena, err));
    }
    if (!matrix->entries.count)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "this GGUF file is no importance matrix; make one with llama-imatrix or "
                        "`quantize calibrate`");

    const double chunks = ptq_gguf_number(&gguf, "imatrix", "chunk_count", 0);
    matrix->chunks = chunks >= 0 && chunks <= UINT32_MAX ? (size_t)chunks : 0;
    return PTQ_OK;
}

/* 0 past the end. */
static size_t take_count(ptq_bytes *rest)
{
    uint32_t count = 0;

    if (rest->size >= sizeof count) {
        memcpy(&count, rest->data, sizeof count);
        *rest = (ptq_bytes){rest->data + sizeof count, rest->size - sizeof count};
    }
    return count;
}

/* A count, and so many items. Empty where they are not all there. */
static ptq_bytes take_items(ptq_bytes *rest, size_t item_size)
{
    const size_t size = take_count(rest) * item_size;
    const ptq_bytes items = {rest->data, size <= rest->size ? size : 0};

    *rest = (ptq_bytes){rest->data + items.size, rest->size - items.size};
    return items;
}

/* Each entry has its name, a number of calls, and its means times that. */
static ptq_status parse_list(ptq_bytes rest, ptq_imatrix *matrix, ptq_arena *arena, ptq_error *err)
{
    for (size_t left = take_count(&rest); left; left--) {
        const ptq_bytes name = take_items(&rest, 1);
        const float calls = fmaxf((float)take_count(&rest), 1);

        if (!name.size)
            return refuse_damaged(err);
        PTQ_TRY(add_entry(matrix, name, take_items(&rest, sizeof(float)),
                          (ptq_bytes){(const uint8_t *)&calls, sizeof calls}, arena, err));
    }
    matrix->chunks = take_count(&rest);
    return PTQ_OK;
}

/* The older form has no magic number, but starts with the name of some weights. */
bool ptq_imatrix_recognizes(ptq_bytes file)
{
    static const char ending[] = ".weight";
    const size_t length = strlen(ending);

    if (ptq_gguf_recognizes(file))
        return true;
    if (!take_count(&file))
        return false;

    const ptq_bytes name = take_items(&file, 1);
    return name.size > length && memcmp(name.data + name.size - length, ending, length) == 0;
}

ptq_status ptq_imatrix_parse(ptq_bytes file, ptq_imatrix *matrix, ptq_arena *arena, ptq_error *err)
{
    return (ptq_gguf_recognizes(file) ? parse_gguf : parse_list)(file, matrix, arena, err);
}

static void put_keys(const ptq_imatrix *matrix, const char *dataset, ptq_gguf_keys *keys)
{
    const ptq_imatrix_entry *first = matrix->entries.items;
    const size_t chunks = PTQ_MAX(matrix->chunks, 1);

    keys->prefix = "general";
    ptq_gguf_put_text(keys, "type", "imatrix", strlen("imatrix"));
    keys->prefix = "imatrix";
    ptq_gguf_put_list(keys, "datasets", PTQ_GGUF_TEXT, 1);
    ptq_gguf_append_text(&keys->bytes, dataset, strlen(dataset));
    ptq_gguf_put_count(keys, "chunk_count", chunks);
    ptq_gguf_put_count(keys, "chunk_size", PTQ_MAX((size_t)first->tokens[0] / chunks, 1));
}

/* Of a tensor with `width` floats for each expert. */
static ptq_status put_record(const ptq_imatrix_entry *entry, const char *suffix, size_t width,
                             ptq_gguf_keys *keys, uint64_t *offset, ptq_arena *arena,
                             ptq_error *err)
{
    const ptq_named_tensor named = {
        ptq_arena_printf(arena, "%s%s", entry->name, suffix),
        .tensor = {PTQ_F32, .shape = {2, {(int64_t)entry->experts, (int64_t)width}}}};

    PTQ_TRY_MEMORY(named.name, err);
    ptq_gguf_append_record(&keys->bytes, &named, *offset);
    *offset += ptq_round_up(ptq_tensor_bytes(&named.tensor), PTQ_GGUF_ALIGNMENT);
    return PTQ_OK;
}

static void write_entry(const ptq_imatrix_entry *entry, ptq_sink *sink)
{
    for (size_t i = 0; i < entry->count; i++) {
        const float sum = entry->means[i] * entry->tokens[i / (entry->count / entry->experts)];

        ptq_sink_write(sink, &sum, sizeof sum);
    }
    ptq_gguf_pad(sink);
    ptq_sink_write(sink, entry->tokens, entry->experts * sizeof *entry->tokens);
    ptq_gguf_pad(sink);
}

static ptq_status write_file(const ptq_imatrix *matrix, ptq_gguf_keys *keys, const char *path,
                             ptq_arena *arena, ptq_error *err)
{
    const ptq_imatrix_entry *end = matrix->entries.items + matrix->entries.count;
    uint64_t offset = 0;
    ptq_sink sink;

    for (const ptq_imatrix_entry *e = matrix->entries.items; e < end; e++) {
        PTQ_TRY(put_record(e, ".in_sum2", e->count / e->experts, keys, &offset, arena, err));
        PTQ_TRY(put_record(e, ".counts", 1, keys, &offset, arena, err));
    }
    PTQ_TRY(ptq_buffer_check(&keys->bytes, err));
    PTQ_TRY(ptq_sink_open(&sink, path, err));
    ptq_gguf_write_header(&sink, keys, 2 * matrix->entries.count);
    for (const ptq_imatrix_entry *e = matrix->entries.items; e < end; e++)
        write_entry(e, &sink);
    return ptq_sink_close(&sink, err);
}

ptq_status ptq_imatrix_save(const ptq_imatrix *matrix, const char *dataset, const char *path,
                            ptq_error *err)
{
    ptq_gguf_keys keys = {0};
    ptq_arena arena = {0};
    ptq_staging staging = {0};
    ptq_status status = ptq_staging_open(&staging, path, err);

    put_keys(matrix, dataset, &keys);
    if (status == PTQ_OK)
        status = write_file(matrix, &keys, staging.path, &arena, err);
    if (status == PTQ_OK)
        status = ptq_staging_publish(&staging, err);
    ptq_staging_close(&staging);
    ptq_arena_free(&arena);
    ptq_buffer_free(&keys.bytes);
    return status;
}
