/* An entry is the size of its index, the sealed index, and the files' contents one after another.
 * The index holds the report, the key, the main file's name, and each file's name, size and digest.
 */
#include "batch/cache.h"

#include "base/files/mapping.h"
#include "data/folder.h"
#include "report/json.h"

#include <string.h>

typedef struct entry_file {
    const char *name;
    ptq_bytes content;
} entry_file;

typedef struct entry {
    ptq_arena arena;
    const char *main_name;
    PTQ_LIST(entry_file) files;
} entry;

static ptq_digest digest_of(ptq_bytes content)
{
    ptq_digest digest = {0};

    ptq_digest_add_file(&digest, content, true);
    return digest;
}

/* In pieces, so that a large model never stays in memory. */
static void copy_mapped(ptq_sink *sink, ptq_bytes content)
{
    enum { PIECE = 1 << 22 };

    for (size_t at = 0; at < content.size; at += PIECE) {
        const ptq_bytes piece = {content.data + at, PTQ_MIN(content.size - at, (size_t)PIECE)};

        ptq_sink_write(sink, piece.data, piece.size);
        ptq_file_release(piece);
    }
}

typedef struct writing {
    entry entry;
    ptq_buffer index, head, texts;
    ptq_staging staging;
} writing;

static ptq_status map_staged(entry *e, const ptq_staging *staged, ptq_error *err)
{
    ptq_folder folder;

    e->main_name = ptq_path_name(staged->path);
    PTQ_TRY(ptq_folder_list(staged->folder, false, &e->arena, &folder, err));
    if (folder.subfolders.count || e->main_name[0] == '.')
        return ptq_fail(err, PTQ_ERR_USAGE, "its output is a folder or a hidden file");

    const ptq_paths paths = folder.files;
    for (size_t i = 0; i < paths.count; i++) {
        PTQ_PUSH(e->files, &e->arena, err, (entry_file){.name = ptq_path_name(paths.items[i])});
        PTQ_TRY(ptq_file_map(paths.items[i], PTQ_ERR_IO, &e->files.items[i].content, err));
    }
    return PTQ_OK;
}

/* Returns the size of the files. */
static uint64_t list_files(const entry *e, ptq_buffer *index)
{
    uint64_t bytes = 0;

    ptq_put_text(index, e->main_name);
    ptq_put_number(index, e->files.count);
    for (size_t i = 0; i < e->files.count; i++) {
        const entry_file *file = &e->files.items[i];
        const ptq_digest digest = digest_of(file->content);

        ptq_put_text(index, file->name);
        ptq_put_number(index, file->content.size);
        ptq_buffer_append(index, &digest, sizeof digest);
        bytes += file->content.size;
    }
    return bytes;
}

static ptq_status write_entry(writing *w, const ptq_cache_folder *folder, ptq_digest key,
                              ptq_error *err)
{
    const ptq_entry_path path = ptq_cache_entry_path(folder, key);
    ptq_sink sink;

    ptq_buffer_append(&w->index, &key, sizeof key);
    const uint64_t file_bytes = list_files(&w->entry, &w->index);
    ptq_put_seal(&w->index);
    ptq_put_number(&w->head, w->index.size);
    PTQ_TRY_MEMORY(!w->index.failed && !w->head.failed, err);

    PTQ_TRY(ptq_cache_make_room(folder, w->head.size + w->index.size + file_bytes, err));
    PTQ_TRY(ptq_staging_open(&w->staging, path.text, err));
    PTQ_TRY(ptq_sink_open(&sink, w->staging.path, err));
    ptq_sink_write(&sink, w->head.data, w->head.size);
    ptq_sink_write(&sink, w->index.data, w->index.size);
    for (size_t i = 0; i < w->entry.files.count; i++)
        copy_mapped(&sink, w->entry.files.items[i].content);
    PTQ_TRY(ptq_sink_close(&sink, err));
    return ptq_staging_publish(&w->staging, err);
}

ptq_status ptq_result_store(const ptq_cache_folder *folder, const ptq_job_keys *keys,
                            const ptq_options *options, const ptq_staging *staged,
                            const ptq_report *report, ptq_error *err)
{
    ptq_report movable = *report;
    writing w = {0};

    movable.model = movable.output = NULL;
    ptq_status status = ptq_report_put(&w.index, &movable, &w.texts, err);
    if (status == PTQ_OK)
        status = ptq_buffer_check(&w.texts, err);
    if (status == PTQ_OK)
        status = map_staged(&w.entry, staged, err);
    if (status == PTQ_OK)
        status = write_entry(
            &w, folder, ptq_mentions_places(&w.texts, options) ? keys->placed_result : keys->result,
            err);

    ptq_staging_close(&w.staging);
    for (size_t i = 0; i < w.entry.files.count; i++)
        ptq_file_unmap(&w.entry.files.items[i].content);
    ptq_arena_free(&w.entry.arena);
    ptq_buffer_free(&w.index);
    ptq_buffer_free(&w.head);
    ptq_buffer_free(&w.texts);
    return status;
}

/* No name in an entry may lead out of the output's folder, or replace a neighbour of the output:
 * all start as the output's own does, up to its extension. */
static ptq_status take_name(ptq_cursor *in, const char *output, ptq_arena *arena, const char **name,
                            ptq_error *err)
{
    const char *own = ptq_path_name(output);

    PTQ_TRY_MEMORY(*name = ptq_take_text(in, arena), err);
    ptq_expect(in, !strchr(*name, '/') && strncmp(*name, own, strcspn(own, ".")) == 0);
    return PTQ_OK;
}

static ptq_status take_files(ptq_cursor *in, ptq_bytes contents, const char *output, entry *e,
                             ptq_error *err)
{
    PTQ_TRY(take_name(in, output, &e->arena, &e->main_name, err));
    for (size_t left = ptq_take_count(in, sizeof(ptq_digest)); left && !in->failed; left--) {
        entry_file file;
        ptq_digest digest;

        PTQ_TRY(take_name(in, output, &e->arena, &file.name, err));
        file.content = (ptq_bytes){contents.data, ptq_take_number(in)};
        ptq_take_bytes(in, &digest, sizeof digest);
        ptq_expect(in, file.content.size <= contents.size &&
                           ptq_digest_equal(digest, digest_of(file.content)));
        if (in->failed)
            break;
        contents =
            (ptq_bytes){contents.data + file.content.size, contents.size - file.content.size};
        PTQ_PUSH(e->files, &e->arena, err, file);
    }
    ptq_expect(in, !contents.size);
    return PTQ_OK;
}

static ptq_status read_entry(ptq_bytes bytes, ptq_digest key, const char *output, entry *e,
                             ptq_report *report, ptq_error *err)
{
    ptq_cursor head = {.rest = bytes};
    const size_t index_size = ptq_take_count(&head, 1);
    ptq_cursor in = ptq_unseal((ptq_bytes){head.rest.data, index_size});
    ptq_digest stored;

    if (in.failed)
        return PTQ_OK;
    PTQ_TRY(ptq_report_take(&in, report, err));
    ptq_take_bytes(&in, &stored, sizeof stored);
    ptq_expect(&in, ptq_digest_equal(stored, key));
    PTQ_TRY(take_files(&in, (ptq_bytes){head.rest.data + index_size, head.rest.size - index_size},
                       output, e, err));
    report->cached = !in.failed;
    return PTQ_OK;
}

/* Equal samples may have been at another path. */
static ptq_status rename_samples(ptq_report *report, const ptq_sample_reports *samples,
                                 const char *path, ptq_error *err)
{
    const size_t length = strlen(report->check_path);

    for (ptq_sample_report *s = samples->items; s < samples->items + samples->count; s++)
        if (s->name && strncmp(s->name, report->check_path, length) == 0)
            PTQ_TRY_MEMORY(
                s->name = ptq_arena_printf(&report->arena, "%s%s", path, s->name + length), err);
    return PTQ_OK;
}

static ptq_status move_samples(ptq_report *report, const ptq_options *options, ptq_error *err)
{
    const char *path = options->check.data ? options->check.data : options->calibration.data;

    if (!report->check_path || !path)
        return PTQ_OK;
    for (size_t i = 0; i < report->outputs.count; i++)
        PTQ_TRY(rename_samples(report, &report->outputs.items[i].worst_samples, path, err));
    return rename_samples(report, &report->study.samples, path, err);
}

static ptq_status stage_files(entry *e, const ptq_options *options, ptq_staging *staging,
                              ptq_report *report, ptq_error *err)
{
    const int folder_length = (int)(ptq_path_name(options->output) - options->output);

    report->model = ptq_arena_printf(&report->arena, "%s", options->model);
    report->output =
        ptq_arena_printf(&report->arena, "%.*s%s", folder_length, options->output, e->main_name);
    PTQ_TRY_MEMORY(report->model && report->output, err);
    PTQ_TRY(move_samples(report, options, err));
    PTQ_TRY(ptq_staging_open(staging, report->output, err));
    for (size_t i = 0; i < e->files.count; i++) {
        const char *path =
            ptq_arena_printf(&e->arena, "%s%s", staging->folder, e->files.items[i].name);
        ptq_sink sink;

        PTQ_TRY_MEMORY(path, err);
        PTQ_TRY(ptq_sink_open(&sink, path, err));
        copy_mapped(&sink, e->files.items[i].content);
        PTQ_TRY_AT(ptq_sink_close(&sink, err), err, "%s", report->output);
    }
    return PTQ_OK;
}

static ptq_status restore_entry(const ptq_cache_folder *folder, ptq_digest key,
                                const ptq_options *options, ptq_staging *staging,
                                ptq_report *report, ptq_error *err)
{
    entry e = {0};
    ptq_bytes bytes;

    if (!ptq_cache_entry_map(ptq_cache_entry_path(folder, key).text, &bytes))
        return PTQ_OK;
    ptq_status status = read_entry(bytes, key, options->output, &e, report, err);
    if (status == PTQ_OK && report->cached)
        status = stage_files(&e, options, staging, report, err);
    if (!report->cached) {
        ptq_arena_free(&report->arena);
        *report = (ptq_report){0};
    }
    ptq_file_unmap(&bytes);
    ptq_arena_free(&e.arena);
    return status;
}

ptq_status ptq_result_restore(const ptq_cache_folder *folder, const ptq_job_keys *keys,
                              const ptq_options *options, ptq_staging *staging, ptq_report *report,
                              ptq_error *err)
{
    PTQ_TRY(restore_entry(folder, keys->result, options, staging, report, err));
    return report->cached
               ? PTQ_OK
               : restore_entry(folder, keys->placed_result, options, staging, report, err);
}
