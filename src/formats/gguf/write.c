#include "base/files/output.h"
#include "formats/decoder/gguf_order.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/hyperparameters.h"
#include "formats/gguf/mixes.h"
#include "formats/gguf/origin.h"
#include "formats/gguf/parts.h"
#include "formats/gguf/tokenizer.h"
#include "tensor/convert.h"

#include <string.h>

typedef struct entry {
    ptq_named_tensor named;
    ptq_dtype type;           /* in the file */
    const ptq_module *module; /* or the first of the experts in it; NULL for a tensor to copy */
    bool is_bias;
} entry;

typedef struct writer {
    ptq_decoder decoder;
    const ptq_gguf_mix *mix; /* may be NULL */
    ptq_arena *arena;
    ptq_gguf_keys keys;
    PTQ_LIST(entry) entries;
} writer;

static size_t count_stacks(const ptq_decoder *d)
{
    size_t count = 0;

    for (size_t i = 0; i < d->modules.count; i++)
        count += !d->modules.items[i].expert;
    return count;
}

ptq_status ptq_gguf_accepts(const ptq_model *model, const char *path, ptq_error *err)
{
    const ptq_gguf_part part = ptq_gguf_part_of(path);
    const ptq_decoder *d = model->source;
    const char *option = model->gguf ? NULL : ptq_gguf_unsupported_option(d);
    ptq_gguf_keys keys = {0};

    if (option)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "llama.cpp does not run %s with %s; use the target compressed-tensors, "
                        "or export the model to ONNX",
                        d->family->gguf.architecture, option);
    const size_t most_parts = PTQ_MIN(count_stacks(d) - d->tied, (size_t)UINT16_MAX);
    if (part.number != 1 || !part.count || part.count > most_parts)
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "%s cannot be the first of its parts; end the output in "
                        "-00001-of-NNNNN.gguf, for 1 to %zu parts",
                        ptq_path_name(path), most_parts);
    if (model->gguf)
        return PTQ_OK;

    const ptq_status status = ptq_gguf_put_tokenizer(&keys, model->path, d, err);
    ptq_buffer_free(&keys.bytes);
    return status;
}

/* llama.cpp's label for a file that is mostly of that type. */
static size_t file_type_of(const ptq_module *module)
{
    if (module->quantized.rows)
        return module->quantized.storage->gguf.file_type;
    return module->written_type == PTQ_BF16 ? 32 : module->written_type == PTQ_F16;
}

static size_t commonest_file_type(const ptq_decoder *d)
{
    size_t weights[64] = {0}, commonest = 0;

    for (size_t i = 1; i + 1 < d->modules.count; i++) {
        const ptq_module *module = &d->modules.items[i];
        const size_t type = file_type_of(module);

        weights[type] += ptq_role_is_table(module->role) ? 0 : module->rows * module->columns;
        commonest = weights[type] > weights[commonest] ? type : commonest;
    }
    return commonest;
}

static ptq_status add_divisors(writer *w, const char *name, const float *divisors, ptq_error *err)
{
    const ptq_tensor tensor = {
        PTQ_F32, {1, {(int64_t)w->decoder.rotated / 2}}, .data = (void *)divisors};

    if (divisors)
        PTQ_PUSH(w->entries, w->arena, err, (entry){{name, .tensor = tensor}, .type = PTQ_F32});
    return PTQ_OK;
}

static const ptq_tensor *tensor_of(const ptq_module *m, bool is_bias)
{
    return is_bias ? &m->bias : m->quantized.rows ? &m->quantized.codes : &m->weights;
}

/* llama.cpp takes vectors and positions only as float32, and its converter has routers so too. */
static ptq_status add_module(writer *w, const ptq_module *m, bool is_bias, ptq_error *err)
{
    const bool stays_exact = is_bias || !m->columns ||
                             (ptq_role_stays_float(m->role) && !ptq_gguf_keeps_halves(m->role));
    entry e = {{ptq_arena_printf(w->arena, "%s%s", m->gguf_name,
                                 is_bias ? ".bias" : ptq_module_gguf_suffix(m)),
                *tensor_of(m, is_bias), .storage = is_bias ? NULL : m->quantized.storage},
               stays_exact ? PTQ_F32 : m->written_type,
               m,
               is_bias};

    PTQ_TRY_MEMORY(e.named.name, err);
    e.type = e.named.storage ? PTQ_U8 : e.type;
    e.named.tensor.shape = ptq_module_gguf_shape(&w->decoder, m, e.named.tensor.shape);
    PTQ_PUSH(w->entries, w->arena, err, e);
    return PTQ_OK;
}

static ptq_status list_entries(writer *w, ptq_error *err)
{
    const ptq_decoder *d = &w->decoder;
    const bool shares_head = d->tied && !d->family->gguf.never_ties;

    PTQ_TRY(add_divisors(w,
                         d->family->gguf.has_long_rope ? PTQ_GGUF_SHORT_DIVISORS ".weight"
                                                       : PTQ_GGUF_DIVISORS ".weight",
                         d->rope.divisors, err));
    PTQ_TRY(add_divisors(w, PTQ_GGUF_LONG_DIVISORS ".weight", d->rope.long_divisors, err));
    for (size_t i = 0; i < d->modules.count - shares_head; i++) {
        const ptq_module *m = &d->modules.items[i];

        if (!m->expert)
            PTQ_TRY(add_module(w, m, false, err));
        if (!m->expert && m->bias.type)
            PTQ_TRY(add_module(w, m, true, err));
    }
    return PTQ_OK;
}

/* The source's own tensors, each as the module that is made of it now has it. */
static ptq_status list_entries_by_name(writer *w, const ptq_gguf *source, ptq_error *err)
{
    ptq_names modules = {0};

    for (size_t i = 0; i < w->decoder.modules.count; i++) {
        ptq_module *m = &w->decoder.modules.items[i];
        const char *name = ptq_arena_printf(w->arena, "%s.weight", m->gguf_name);

        PTQ_TRY_MEMORY(name, err);
        PTQ_TRY(ptq_names_set(&modules, w->arena, name, m, err));
    }
    for (size_t i = 0; i < source->tensors.all.count; i++) {
        entry e = {.named = *source->tensors.all.items[i]};
        const ptq_module *m = ptq_names_get(&modules, e.named.name);

        if (m && m->quantized.rows) {
            ptq_shape shape = e.named.tensor.shape;

            shape.dims[shape.rank - 1] = m->quantized.codes.shape.dims[1];
            e.named.tensor = m->quantized.codes;
            e.named.tensor.shape = shape;
            e.named.storage = m->quantized.storage;
        }
        e.type = m && !m->quantized.rows ? m->written_type : e.named.tensor.type;
        PTQ_PUSH(w->entries, w->arena, err, e);
    }
    return PTQ_OK;
}

static ptq_named_tensor as_written(const entry *e)
{
    ptq_named_tensor named = e->named;

    named.tensor.type = e->type;
    return named;
}

static void write_as(ptq_dtype type, const ptq_tensor *tensor, size_t first, size_t count,
                     ptq_sink *sink)
{
    const size_t size = ptq_dtype_size(tensor->type);
    const char *data = (const char *)tensor->data + first * size;
    float converted[1024];

    if (type == tensor->type) {
        ptq_sink_write(sink, data, count * size);
        return;
    }
    for (size_t done = 0; done < count; done += PTQ_COUNT(converted)) {
        const size_t part = PTQ_MIN(PTQ_COUNT(converted), count - done);

        ptq_convert(converted, type, data + done * size, tensor->type, part);
        ptq_sink_write(sink, converted, part * ptq_dtype_size(type));
    }
}

static void write_module(const writer *w, const entry *e, const ptq_module *m, ptq_sink *sink)
{
    const ptq_decoder *d = &w->decoder;
    const ptq_tensor *tensor = tensor_of(m, e->is_bias);
    const size_t count = ptq_tensor_count(tensor), each = count / m->rows;
    const bool is_moved = ptq_module_is_permuted(d, m) && !d->as_in_gguf;

    if (!m->columns && !e->is_bias) {
        for (size_t i = 0; i < count; i++) {
            const size_t row = is_moved ? ptq_row_at_gguf_place(d, m, i / each) : i / each;

            ptq_sink_write(sink, &(float){ptq_module_element(d, m, row * each + i % each)},
                           sizeof(float));
        }
    } else if (is_moved) {
        for (size_t place = 0; place < m->rows; place++)
            write_as(e->type, tensor, ptq_row_at_gguf_place(d, m, place) * each, each, sink);
    } else {
        write_as(e->type, tensor, 0, count, sink);
    }
    ptq_tensor_release(tensor);
}

static void write_tensor(const writer *w, const entry *e, ptq_sink *sink)
{
    const ptq_tensor *tensor = &e->named.tensor;

    if (e->module) {
        const size_t count =
            ptq_module_is_expert(&w->decoder, e->module) ? w->decoder.experts.count : 1;

        for (size_t i = 0; i < count; i++)
            write_module(w, e, e->module + i * PTQ_MATRICES_OF_EXPERT, sink);
    } else {
        write_as(e->type, tensor, 0, ptq_tensor_count(tensor), sink);
        ptq_tensor_release(tensor);
    }
    ptq_gguf_pad(sink);
}

static size_t written_bytes(const entry *e)
{
    const ptq_named_tensor named = as_written(e);

    return ptq_round_up(ptq_tensor_bytes(&named.tensor), PTQ_GGUF_ALIGNMENT);
}

/* One file, with the writer's keys and the entries from `first` to just before `end`. */
static ptq_status write_part(writer *w, size_t first, size_t end, const char *path, ptq_error *err)
{
    uint64_t offset = 0;
    ptq_sink sink;

    for (size_t i = first; i < end; i++) {
        const ptq_named_tensor named = as_written(&w->entries.items[i]);

        ptq_gguf_append_record(&w->keys.bytes, &named, offset);
        offset += written_bytes(&w->entries.items[i]);
    }
    PTQ_TRY(ptq_buffer_check(&w->keys.bytes, err));
    PTQ_TRY(ptq_sink_open(&sink, path, err));
    ptq_gguf_write_header(&sink, &w->keys, end - first);
    for (size_t i = first; i < end; i++)
        write_tensor(w, &w->entries.items[i], &sink);
    return ptq_sink_close(&sink, err);
}

/* Where the next of so many parts ends: nearest to an even share, with a tensor for each. */
static size_t end_of_part(const writer *w, size_t first, size_t parts)
{
    const entry *entries = w->entries.items;
    size_t end = first + 1, taken = written_bytes(&entries[first]), left = 0;

    for (size_t i = first; i < w->entries.count; i++)
        left += written_bytes(&entries[i]);
    while (end + parts <= w->entries.count &&
           taken + written_bytes(&entries[end]) / 2 <= left / parts)
        taken += written_bytes(&entries[end++]);
    return end;
}

/* A GGUF source's keys are carried over whole. */
static ptq_status put_keys(writer *w, const ptq_model *model, ptq_error *err)
{
    if (model->gguf) {
        ptq_gguf_put_keys_of(&w->keys, model->gguf);
    } else {
        ptq_gguf_put_hyperparameters(&w->keys, &w->decoder);
        PTQ_TRY(ptq_gguf_put_origin(&w->keys, model->path, err));
        PTQ_TRY(ptq_gguf_put_tokenizer(&w->keys, model->path, &w->decoder, err));
    }
    w->keys.prefix = "general";
    ptq_gguf_put_count(&w->keys, "file_type",
                       w->mix ? ptq_gguf_mix_file_type(w->mix) : commonest_file_type(&w->decoder));
    ptq_gguf_put_count(&w->keys, "quantization_version", 2);
    return PTQ_OK;
}

static ptq_status write_parts(writer *w, const ptq_model *model, const char *path, ptq_error *err)
{
    const size_t parts = ptq_gguf_part_of(path).count;

    PTQ_TRY(put_keys(w, model, err));
    PTQ_TRY(model->cannot_run ? list_entries_by_name(w, model->gguf, err) : list_entries(w, err));
    if (parts == 1)
        return write_part(w, 0, w->entries.count, path, err);
    for (size_t index = 0, first = 0, end; index < parts; index++, first = end) {
        const char *own_path = ptq_gguf_part_path(path, index + 1, w->arena);

        PTQ_TRY_MEMORY(own_path, err);
        end = end_of_part(w, first, parts - index);
        ptq_gguf_put_split(&w->keys, index, parts, w->entries.count);
        PTQ_TRY(write_part(w, first, end, own_path, err));
        w->keys.bytes.size = w->keys.count = 0;
    }
    return PTQ_OK;
}

ptq_status ptq_gguf_write(const ptq_model *model, ptq_graph *graph, const ptq_target *target,
                          const char *path, ptq_error *err)
{
    writer w = {.arena = graph->arena, .mix = graph->mix ? ptq_gguf_mix_named(graph->mix) : NULL};

    (void)target;
    PTQ_TRY(ptq_decoder_from_graph(model, graph, &w.decoder, err));

    const ptq_status status = write_parts(&w, model, path, err);
    ptq_buffer_free(&w.keys.bytes);
    return status;
}
