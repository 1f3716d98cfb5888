#include "base/files/output.h"
#include "formats/decoder/decoder.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/mixes.h"
#include "formats/gguf/origin.h"
#include "formats/gguf/parts.h"
#include "formats/gguf/tokenizer.h"
#include "tensor/convert.h"

#include <string.h>

typedef struct entry {
    ptq_named_tensor named;
    bool interleaves; /* its rows go in that order */
    ptq_dtype type;   /* in the file */
} entry;

typedef struct writer {
    ptq_decoder decoder;
    const ptq_gguf_mix *mix; /* may be NULL */
    ptq_arena *arena;
    ptq_gguf_keys keys;
    PTQ_LIST(entry) entries;
} writer;

static const char *unsupported_option(const ptq_decoder *d)
{
    if (d->rope_divisors && !d->family->interleaves)
        return "rope_type llama3";
    if (d->family->lacks_head_size && d->heads * d->head_size != d->width)
        return "a head_dim of its own";
    for (size_t i = 0; d->family->lacks_biases && i < d->modules.count; i++)
        if (d->modules.items[i].bias.type)
            return "attention_bias";
    return NULL;
}

ptq_status ptq_gguf_accepts(const ptq_model *model, const char *path, ptq_error *err)
{
    const ptq_gguf_part part = ptq_gguf_part_of(path);
    const ptq_decoder *d = model->source;
    const char *option = model->gguf ? NULL : unsupported_option(d);
    ptq_gguf_keys keys = {0};

    if (option)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "llama.cpp does not run %s with %s; use the target compressed-tensors",
                        d->family->architecture, option);
    const size_t most_parts = PTQ_MIN(d->modules.count - d->tied, (size_t)UINT16_MAX);
    if (part.number != 1 || !part.count || part.count > most_parts)
        return ptq_fail(err, PTQ_ERR_USAGE,
                        "%s cannot be the first of its parts; end the output in "
                        "-00001-of-NNNNN.gguf, for 1 to %zu parts",
                        ptq_path_name(path), most_parts);
    if (model->gguf)
        return PTQ_OK;

    const ptq_status status = ptq_gguf_put_tokenizer(&keys, model->path, d->vocabulary, err);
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

        weights[type] += module->rows * module->columns;
        commonest = weights[type] > weights[commonest] ? type : commonest;
    }
    return commonest;
}

static void put_settings(writer *w)
{
    ptq_gguf_keys *keys = &w->keys;
    const ptq_decoder *d = &w->decoder;
    const char *architecture = d->family->architecture;

    keys->prefix = "general";
    ptq_gguf_put_text(keys, "architecture", architecture, strlen(architecture));

    keys->prefix = architecture;
    /* llama.cpp knows no window here, and within the window's length none is needed. */
    ptq_gguf_put_count(keys, "context_length",
                       d->window ? PTQ_MIN(d->window, d->context) : d->context);
    ptq_gguf_put_count(keys, "vocab_size", d->vocabulary);
    ptq_gguf_put_count(keys, "block_count", d->blocks);
    ptq_gguf_put_count(keys, "embedding_length", d->width);
    ptq_gguf_put_count(keys, "feed_forward_length", d->mlp_width);
    ptq_gguf_put_count(keys, "attention.head_count", d->heads);
    ptq_gguf_put_count(keys, "attention.head_count_kv", d->key_heads);
    ptq_gguf_put_count(keys, "attention.key_length", d->head_size);
    ptq_gguf_put_count(keys, "attention.value_length", d->head_size);
    ptq_gguf_put_real(keys, "attention.layer_norm_rms_epsilon", d->epsilon);
    ptq_gguf_put_count(keys, "rope.dimension_count", d->head_size);
    ptq_gguf_put_real(keys, "rope.freq_base", d->rope_base);
    if (d->rope_stretch != 1) {
        ptq_gguf_put_text(keys, "rope.scaling.type", "linear", strlen("linear"));
        ptq_gguf_put_real(keys, "rope.scaling.factor", d->rope_stretch);
    }
    if (d->family->has_multipliers) {
        ptq_gguf_put_real(keys, "embedding_scale", d->multipliers.embedding);
        ptq_gguf_put_real(keys, "residual_scale", d->multipliers.residual);
        ptq_gguf_put_real(keys, "attention.scale", d->multipliers.attention);
        ptq_gguf_put_real(keys, "logit_scale", d->multipliers.logits);
    }
}

/* llama.cpp takes vectors only as float32. */
static ptq_status add(writer *w, const char *stem, const char *suffix, entry e, ptq_error *err)
{
    PTQ_TRY_MEMORY(e.named.name = ptq_arena_printf(w->arena, "%s%s", stem, suffix), err);
    if (e.named.tensor.shape.rank == 1)
        e.type = PTQ_F32;
    PTQ_PUSH(w->entries, w->arena, err, e);
    return PTQ_OK;
}

static ptq_status list_entries(writer *w, ptq_error *err)
{
    const ptq_decoder *d = &w->decoder;
    const ptq_tensor divisors = {
        PTQ_F32, {1, {(int64_t)d->head_size / 2}}, .data = (void *)d->rope_divisors};

    if (d->rope_divisors)
        PTQ_TRY(add(w, "rope_freqs", ".weight", (entry){.named.tensor = divisors}, err));
    for (size_t i = 0; i < d->modules.count - d->tied; i++) {
        const ptq_module *m = &d->modules.items[i];
        const bool mixed = d->family->interleaves && !d->interleaved &&
                           (m->role == PTQ_QUERY || m->role == PTQ_KEY);
        const ptq_named_tensor weights = {.tensor =
                                              m->quantized.rows ? m->quantized.codes : m->weights,
                                          .storage = m->quantized.storage};

        PTQ_TRY(add(w, m->gguf_name, ".weight",
                    (entry){weights, mixed, m->quantized.rows ? PTQ_U8 : m->written_type}, err));
        if (m->bias.type)
            PTQ_TRY(add(w, m->gguf_name, ".bias",
                        (entry){{.tensor = m->bias}, .interleaves = mixed}, err));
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

static void write_tensor(const writer *w, const entry *e, ptq_sink *sink)
{
    const ptq_tensor *tensor = &e->named.tensor;
    const size_t parts = e->interleaves ? (size_t)tensor->shape.dims[0] : 1;
    const size_t count = ptq_tensor_count(tensor) / parts;

    for (size_t place = 0; place < parts; place++)
        write_as(e->type, tensor, place ? ptq_interleaved_row(&w->decoder, place) * count : 0,
                 count, sink);
    ptq_gguf_pad(sink);
    ptq_tensor_release(tensor);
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
        put_settings(w);
        PTQ_TRY(ptq_gguf_put_origin(&w->keys, model->path, err));
        PTQ_TRY(ptq_gguf_put_tokenizer(&w->keys, model->path, w->decoder.vocabulary, err));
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
