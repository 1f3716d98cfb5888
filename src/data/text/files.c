/* A model that predicts tokens gets windows of all the text. Any other gets a document at a time.
 */
#include "data/text/files.h"

#include "base/buffer.h"
#include "base/utf8.h"
#include "data/folder.h"
#include "data/label_csv.h"
#include "data/text/documents.h"
#include "data/text/inputs.h"
#include "data/text/windows.h"
#include "formats/decoder/decoder.h"
#include "formats/gguf/vocabulary.h"

#include <stdio.h>

enum { DOCUMENT_LENGTH = 128 };

/* For a model whose cache is carried. One that takes a prompt gets a few single tokens after it.
 * One that takes only single tokens gets short windows, since each token is a run. */
enum {
    STEPS_FROM_A_PROMPT = 8,
    WINDOWS_WITH_A_PROMPT = 32,
    STEPPED_LENGTH = 64,
    STEPPED_WINDOWS = 8
};

typedef struct text_files {
    ptq_paths paths;
    ptq_selection selection;
    ptq_tokenizer *tokenizer;
    ptq_token_inputs inputs;
    const char *const *prompt; /* the three parts around a pair, or NULL */
    size_t length;
    size_t steps; /* the samples that a window makes: one token each, but the first has the rest */
    size_t batches; /* that all the documents fill */
    /* One of these two is empty. */
    ptq_documents documents;
    ptq_windows windows;
    ptq_line *window_lines;
} text_files;

ptq_status ptq_text_is_meant(const ptq_samples_spec *spec, ptq_arena *work, bool *is_meant,
                             ptq_error *err)
{
    const bool is_named = spec->text && spec->text->tokenizer;
    ptq_folder folder;

    *is_meant = false;
    if (!is_named && spec->graph && !ptq_token_ids_input(&spec->graph->inputs))
        return PTQ_OK;
    PTQ_TRY(ptq_folder_list(spec->path, false, work, &folder, err));
    if (ptq_folder_count(&folder, ptq_is_array_path))
        return PTQ_OK;
    PTQ_TRY(ptq_folder_list(spec->path, true, work, &folder, err));
    *is_meant = ptq_folder_count(&folder, ptq_is_text_path) &&
                (is_named ||
                 !(ptq_folder_count(&folder, ptq_is_image_path) ||
                   ptq_folder_count(&folder, ptq_is_audio_path)) ||
                 (spec->graph && spec->checkpoint));
    return PTQ_OK;
}

static ptq_status find_files(ptq_samples *samples, ptq_error *err)
{
    text_files *text = samples->state;
    const char *stray = NULL;
    ptq_folder folder;

    PTQ_TRY(ptq_folder_list(samples->name, true, &samples->arena, &folder, err));
    for (size_t i = 0; i < folder.files.count; i++)
        if (ptq_is_text_path(folder.files.items[i]))
            PTQ_PUSH(text->paths, &samples->arena, err, folder.files.items[i]);
        else if (!stray)
            stray = folder.files.items[i] + folder.prefix;
    if (!stray)
        return PTQ_OK;
    samples->note =
        ptq_arena_printf(&samples->arena, "skipped the files in %s that are not text, such as %s",
                         samples->name, stray);
    return samples->note ? PTQ_OK : ptq_no_memory(err);
}

/* A masked language model has such logits too, but its tokenizer closes each text. */
static bool predicts_tokens(const ptq_graph *graph, const ptq_tokenizer_facts *facts)
{
    for (size_t i = 0; i < graph->outputs.count && !facts->closing.count; i++) {
        const ptq_shape *shape = &graph->outputs.items[i]->shape;

        if (shape->rank == 3 && shape->dims[2] >= (int64_t)facts->vocabulary)
            return true;
    }
    return false;
}

/* Gives where each document starts. */
static void join_documents(const ptq_documents *documents, ptq_buffer *joined, size_t *starts)
{
    for (size_t i = 0; i < documents->count; i++) {
        const ptq_bytes *texts = documents->items[i].texts;

        ptq_buffer_append(joined, "\n\n", i ? 2 : 0);
        starts[i] = joined->size;
        ptq_buffer_append(joined, texts[0].data, texts[0].size);
        ptq_buffer_append(joined, "\n\n", texts[1].data ? 2 : 0);
        ptq_buffer_append(joined, texts[1].data, texts[1].size);
    }
}

static void find_window_lines(text_files *text, const ptq_documents *documents,
                              const size_t *starts)
{
    const size_t opening = ptq_tokenizer_facts_of(text->tokenizer)->opening.count;
    const ptq_document *document = documents->items;
    size_t passed = 0, lines = 0; /* within that document */

    for (size_t row = 0, index = 0; row < text->windows.rows; row++) {
        const size_t offset = text->windows.tokens[row * text->windows.length + opening].offset;

        for (; index + 1 < documents->count && starts[index + 1] <= offset; passed = lines = 0)
            document = &documents->items[++index];
        for (; passed < document->texts[0].size && starts[index] + passed < offset; passed++)
            lines += document->is_file && document->texts[0].data[passed] == '\n';
        text->window_lines[row] = (ptq_line){document->line.path, document->line.number + lines};
    }
}

static size_t count_windows(const text_files *text, const ptq_samples_spec *spec)
{
    if (spec->limit)
        return ptq_divide_up(spec->limit, text->steps);
    if (!spec->carries_cache)
        return PTQ_WINDOW_COUNT;
    return text->inputs.length ? STEPPED_WINDOWS : WINDOWS_WITH_A_PROMPT;
}

static ptq_status cut_windows(ptq_samples *samples, const ptq_samples_spec *spec, ptq_arena *work,
                              ptq_buffer *joined, ptq_error *err)
{
    text_files *text = samples->state;
    const ptq_windowing wanted = {text->length, count_windows(text, spec), text->inputs.batch,
                                  spec->pool};
    ptq_documents documents;
    size_t *starts;

    PTQ_TRY(ptq_documents_read(&text->paths, &text->selection, work, &documents, err));
    PTQ_NEW(starts, work, documents.count, err);
    join_documents(&documents, joined, starts);
    PTQ_TRY(ptq_buffer_check(joined, err));
    PTQ_TRY_AT(ptq_windows_cut(text->tokenizer, (ptq_bytes){(uint8_t *)joined->data, joined->size},
                               wanted, &samples->arena, &text->windows, err),
               err, "%s", samples->name);
    PTQ_NEW(text->window_lines, &samples->arena, text->windows.rows, err);
    find_window_lines(text, &documents, starts);
    text->steps = PTQ_MIN(text->steps, text->windows.length);
    samples->count = PTQ_MIN(text->windows.rows / text->inputs.batch * text->steps,
                             spec->limit ? spec->limit : SIZE_MAX);
    return PTQ_OK;
}

static ptq_status open_windows(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    ptq_arena work = {0};
    ptq_buffer joined = {0};
    const ptq_status status = cut_windows(samples, spec, &work, &joined, err);

    ptq_buffer_free(&joined);
    ptq_arena_free(&work);
    return status;
}

static ptq_status open_documents(ptq_samples *samples, size_t limit, ptq_error *err)
{
    text_files *text = samples->state;

    PTQ_TRY(
        ptq_documents_read(&text->paths, &text->selection, &samples->arena, &text->documents, err));

    const size_t all = text->documents.count, batch = text->inputs.batch;
    if (!all)
        return ptq_fail(err, PTQ_ERR_DATA, "%s: it has no text; check the path and text.field",
                        samples->name);
    if (all < batch)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it has %zu of the %zu texts that one batch takes; add more",
                        samples->name, all, batch);
    text->batches = all / batch;
    samples->count = PTQ_MIN(text->batches, limit ? limit : SIZE_MAX);
    samples->left_over = samples->count == limit ? 0 : all % batch;
    return PTQ_OK;
}

static ptq_status choose_length(text_files *text, const ptq_samples_spec *spec, size_t asked,
                                ptq_error *err)
{
    const size_t fixed = text->inputs.length;

    text->length = asked ? asked : fixed;
    text->steps = spec->carries_cache ? STEPS_FROM_A_PROMPT : 1;
    if (spec->carries_cache && fixed == 1)
        text->length = text->steps = asked ? asked : STEPPED_LENGTH;
    else if (fixed && text->length != fixed)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "text.length is %zu, but the model takes %zu tokens; leave it out",
                        text->length, fixed);
    return PTQ_OK;
}

static ptq_status open_text(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    const ptq_text_options options = spec->text ? *spec->text : (ptq_text_options){0};
    const char *tokenizer = options.tokenizer ? options.tokenizer : spec->checkpoint;
    text_files *text;

    if (!tokenizer)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: text needs a tokenizer; set text.tokenizer to the model's "
                        "tokenizer.json",
                        samples->name);
    PTQ_NEW(text, &samples->arena, 1, err);
    samples->state = text;
    PTQ_TRY_AT(ptq_token_inputs_plan(spec, &samples->arena, &text->inputs, err), err, "%s",
               samples->name);
    PTQ_TRY(choose_length(text, spec, (size_t)options.length, err));
    PTQ_TRY(ptq_tokenizer_read_any(tokenizer, &text->tokenizer, err));
    PTQ_TRY(find_files(samples, err));

    const ptq_decoder *decoder =
        spec->checkpoint && spec->graph->streams_weights ? spec->graph->source : NULL;
    const bool pools = decoder && decoder->pooling.type;
    const bool in_windows = (spec->checkpoint && !pools) || spec->carries_cache ||
                            predicts_tokens(spec->graph, ptq_tokenizer_facts_of(text->tokenizer));
    text->selection = (ptq_selection){.whole_files = in_windows, .field = options.field};
    if (pools && decoder->pooling.labels && decoder->family->rerank_prompt[0])
        text->prompt = decoder->family->rerank_prompt;
    if (!text->length && pools)
        text->length = PTQ_MIN(decoder->context, (size_t)PTQ_WINDOW_LENGTH);
    if (!text->length)
        text->length = in_windows ? PTQ_WINDOW_LENGTH : DOCUMENT_LENGTH;
    samples->cut = text->inputs.has_batch_axis ? PTQ_CUT_BATCHES : PTQ_CUT_ROWS;
    return in_windows ? open_windows(samples, spec, err)
                      : open_documents(samples, spec->limit, err);
}

/* Fewer samples than there are come evenly from all the files. */
static size_t document_of(const ptq_samples *samples, size_t index, size_t slot)
{
    const text_files *text = samples->state;

    return index * text->batches / samples->count * text->inputs.batch + slot;
}

static ptq_line line_of(const ptq_samples *samples, size_t index, size_t slot)
{
    const text_files *text = samples->state;

    return text->windows.rows ? text->window_lines[index / text->steps * text->inputs.batch + slot]
                              : text->documents.items[document_of(samples, index, slot)].line;
}

static ptq_sample_place place_of_text(const ptq_samples *samples, size_t index)
{
    const text_files *text = samples->state;
    const ptq_line first = line_of(samples, index, 0);
    const ptq_line last = line_of(samples, index, text->inputs.batch - 1);
    ptq_sample_place place;

    if (first.path == last.path && first.number < last.number)
        snprintf(place.text, sizeof place.text, "%s, lines %zu to %zu", first.path, first.number,
                 last.number);
    else
        snprintf(place.text, sizeof place.text, "%s, line %zu", first.path, first.number);
    return place;
}

/* The score is read at the prompt's end, so that stays where the pair is too long. */
static ptq_status encode_prompt(const text_files *text, const ptq_bytes *pair, ptq_arena *arena,
                                ptq_tokens *row, ptq_error *err)
{
    const char *start = ptq_arena_printf(arena, "%s%.*s%s%.*s", text->prompt[0], (int)pair[0].size,
                                         (const char *)pair[0].data, text->prompt[1],
                                         (int)pair[1].size, (const char *)pair[1].data);
    ptq_tokens end;

    PTQ_TRY_MEMORY(start, err);
    PTQ_TRY(ptq_tokenize(text->tokenizer, ptq_bytes_of_text(start), NULL, arena, row, err));
    PTQ_TRY(
        ptq_tokenize(text->tokenizer, ptq_bytes_of_text(text->prompt[2]), NULL, arena, &end, err));
    row->count = PTQ_MIN(row->count, text->length - PTQ_MIN(end.count, text->length));
    for (size_t i = 0; i < end.count; i++)
        PTQ_PUSH(*row, arena, err, end.items[i]);
    return PTQ_OK;
}

static ptq_status encode_document(const text_files *text, const ptq_document *document,
                                  ptq_arena *arena, ptq_tokens *row, ptq_error *err)
{
    const size_t count = document->texts[1].data ? 2 : 1;
    ptq_tokens texts[2];

    if (count == 2 && text->prompt)
        return encode_prompt(text, document->texts, arena, row, err);
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(ptq_tokenize(text->tokenizer, document->texts[i], NULL, arena, &texts[i], err));
    PTQ_TRY(ptq_add_special_tokens(text->tokenizer, texts, count, text->length, arena, row, err));
    return row->count ? PTQ_OK : ptq_fail(err, PTQ_ERR_DATA, "it gives no tokens; remove it");
}

static ptq_status read_row(const ptq_samples *samples, size_t index, size_t slot, ptq_arena *arena,
                           ptq_tokens *row, ptq_error *err)
{
    const text_files *text = samples->state;
    const ptq_windows *windows = &text->windows;

    if (windows->rows) {
        const size_t window = index / text->steps * text->inputs.batch + slot;

        *row = (ptq_tokens){windows->tokens + window * windows->length,
                            .count = windows->length - (text->steps - 1 - index % text->steps)};
        return PTQ_OK;
    }

    const ptq_document *document = &text->documents.items[document_of(samples, index, slot)];
    PTQ_TRY_AT(encode_document(text, document, arena, row, err), err, "%s: line %zu",
               document->line.path, document->line.number);
    return PTQ_OK;
}

static ptq_status read_text(const ptq_samples *samples, size_t index, ptq_arena *arena,
                            ptq_tensor *inputs, ptq_error *err)
{
    const text_files *text = samples->state;
    /* A model without a mask might read the padding, so it gets no more than it must. */
    const bool pads =
        text->steps == 1 && (text->inputs.length || (text->inputs.has_mask && !text->windows.rows));
    size_t length = pads ? text->length : 0;
    ptq_tokens *rows;

    PTQ_NEW(rows, arena, text->inputs.batch, err);
    for (size_t slot = 0; slot < text->inputs.batch; slot++) {
        PTQ_TRY(read_row(samples, index, slot, arena, &rows[slot], err));
        length = PTQ_MAX(length, rows[slot].count);
    }
    PTQ_TRY_AT(ptq_token_inputs_fill(&text->inputs, ptq_tokenizer_facts_of(text->tokenizer), rows,
                                     length, index % text->steps ? length - 1 : 0, arena, inputs,
                                     err),
               err, "%s", place_of_text(samples, index).text);
    return PTQ_OK;
}

/* A class for each document: from a field of its own, or from a CSV file in their order. */
static ptq_status read_classes(const ptq_samples *samples, const char *name, const char *path,
                               ptq_arena *work, int64_t **classes, ptq_error *err)
{
    const text_files *text = samples->state;
    const bool are_listed =
        ptq_path_has_extension(name, ".csv") || ptq_path_has_extension(name, ".tsv");
    const ptq_selection selection = {.field = text->selection.field, .label = name};
    ptq_documents labelled;
    ptq_label_rows rows;

    if (are_listed) {
        PTQ_TRY(ptq_label_csv_read(path, work, &rows, err));
        PTQ_TRY_AT(
            ptq_label_rows_check_count(&rows, text->documents.count, "text", samples->name, err),
            err, "%s", path);
    } else {
        PTQ_TRY(ptq_documents_read(&text->paths, &selection, work, &labelled, err));
        if (labelled.count != text->documents.count)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "%s: it is unclear whether it has headings; set text.field too",
                            samples->name);
    }
    PTQ_NEW(*classes, work, text->documents.count, err);
    for (size_t i = 0; i < text->documents.count; i++)
        (*classes)[i] = are_listed ? rows.items[i].label : labelled.items[i].label;
    return PTQ_OK;
}

static ptq_status read_labels(const ptq_samples *samples, const char *name, const char *path,
                              ptq_arena *arena, ptq_labels *labels, ptq_error *err)
{
    const text_files *text = samples->state;
    const size_t batch = text->inputs.batch;
    ptq_arena work = {0};
    int64_t *classes, *all;
    size_t *first;

    if (text->windows.rows)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: a language model's text has no labels; leave out check.labels",
                        samples->name);
    PTQ_NEW(classes, arena, samples->count * batch, err);
    PTQ_NEW(first, arena, samples->count + 1, err);

    const ptq_status status = read_classes(samples, name, path, &work, &all, err);
    for (size_t row = 0; status == PTQ_OK && row < samples->count * batch; row++) {
        classes[row] = all[document_of(samples, row / batch, row % batch)];
        first[row / batch + 1] = row + 1;
    }
    ptq_arena_free(&work);
    *labels = (ptq_labels){.classes = classes, .first = first};
    return status;
}

/* Without a cache to carry, all the samples are one stream. */
static bool starts_stream(const ptq_samples *samples, size_t index)
{
    const text_files *text = samples->state;

    return text->steps > 1 && index % text->steps == 0;
}

static void close_text(ptq_samples *samples)
{
    text_files *text = samples->state;

    if (text)
        ptq_tokenizer_free(text->tokenizer);
}

const ptq_sample_source ptq_text_source = {
    .takes_file = ptq_is_text_path,
    .open = open_text,
    .read = read_text,
    .place = place_of_text,
    .starts_stream = starts_stream,
    .labels = read_labels,
    .close = close_text,
};
