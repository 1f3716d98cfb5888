/* From configs and folders to a batch's jobs. */
#include "base/files/mapping.h"
#include "base/files/paths.h"
#include "batch/batch.h"
#include "batch/matrix.h"
#include "config/values.h"
#include "data/folder.h"

#include <string.h>

/* With default options, and no job yet. */
static ptq_status new_entry(ptq_batch *batch, const char *origin, ptq_batch_entry **entry,
                            ptq_error *err)
{
    PTQ_NEW(*entry, &batch->arena, 1, err);
    **entry = (ptq_batch_entry){ptq_arena_text(&batch->arena, origin, strlen(origin)), "",
                                .options = ptq_options_default()};
    PTQ_TRY_MEMORY((*entry)->origin, err);
    PTQ_PUSH(batch->entries, &batch->arena, err, *entry);
    return PTQ_OK;
}

/* With the failure that `err` holds. `matrix` may be NULL, or else gives the paths of reports. */
static ptq_status add_unreadable(ptq_batch *batch, const char *name, ptq_job_matrix *matrix,
                                 ptq_status status, ptq_error *err)
{
    ptq_batch_entry *entry;

    PTQ_TRY(new_entry(batch, name, &entry, err));
    entry->failure = ptq_batch_failure(batch, status, err);
    if (matrix)
        PTQ_TRY(ptq_matrix_broken_options(matrix, &entry->options, err));
    return ptq_batch_list_jobs(batch, entry, &batch->jobs, err);
}

static ptq_status add_jobs(ptq_batch *batch, ptq_job_matrix *matrix, ptq_bytes text, ptq_error *err)
{
    const ptq_status parsed = ptq_matrix_parse(matrix, text, err);

    if (parsed != PTQ_OK)
        return add_unreadable(batch, matrix->document.origin, matrix, parsed, err);
    for (size_t i = 0; i < matrix->job_count; i++) {
        const char *labels = ptq_matrix_job_labels(matrix, i, &batch->arena);
        ptq_batch_entry *entry;

        PTQ_TRY_MEMORY(labels, err);
        PTQ_TRY(new_entry(batch, matrix->document.origin, &entry, err));
        entry->labels = labels;
        entry->has_target_axis = ptq_matrix_has_axis(matrix, "target");

        const ptq_status status = ptq_matrix_job_options(matrix, i, &entry->options, err);
        if (status != PTQ_OK)
            entry->failure = ptq_batch_failure(batch, status, err);
        PTQ_TRY(ptq_batch_list_jobs(batch, entry, &batch->jobs, err));
    }
    return PTQ_OK;
}

ptq_status ptq_batch_read_model(ptq_batch *batch, const char *model, ptq_error *err)
{
    ptq_batch_entry *entry;

    PTQ_TRY(new_entry(batch, model, &entry, err));
    PTQ_TRY(ptq_options_set(&entry->options, "model", model, err));
    return ptq_batch_list_jobs(batch, entry, &batch->jobs, err);
}

ptq_status ptq_batch_read_text(ptq_batch *batch, const char *name, const char *source,
                               ptq_bytes text, ptq_error *err)
{
    ptq_job_matrix matrix = {.document = {.origin = name, .has_lines = true}, .source = source};
    const ptq_status status = add_jobs(batch, &matrix, text, err);

    ptq_document_free(&matrix.document);
    return status;
}

static ptq_status read_file(ptq_batch *batch, const char *path, ptq_error *err)
{
    ptq_bytes text;
    ptq_status status = ptq_file_map(path, PTQ_ERR_CONFIG, &text, err);

    if (status != PTQ_OK)
        return add_unreadable(batch, path, NULL, status, err);
    status = ptq_batch_read_text(batch, path, path, text, err);
    ptq_file_unmap(&text);
    return status;
}

/* Not .json, which a config may be too: those beside configs are mostly reports. */
static bool is_config(const char *path)
{
    return ptq_path_has_extension(path, ".yaml") || ptq_path_has_extension(path, ".yml");
}

ptq_status ptq_batch_read_path(ptq_batch *batch, const char *path, ptq_error *err)
{
    const size_t before = batch->jobs.count;
    ptq_folder inside;

    if (!ptq_is_folder(path))
        return read_file(batch, path, err);

    const ptq_status listed = ptq_folder_list(path, false, &batch->arena, &inside, err);
    if (listed != PTQ_OK)
        return add_unreadable(batch, path, NULL, listed, err);
    for (size_t i = 0; i < inside.files.count; i++)
        if (is_config(inside.files.items[i]))
            PTQ_TRY(read_file(batch, inside.files.items[i], err));
    if (batch->jobs.count > before)
        return PTQ_OK;
    return add_unreadable(batch, path, NULL,
                          ptq_fail(err, PTQ_ERR_CONFIG,
                                   "%s: this folder has no .yaml or .yml files; check the path, "
                                   "or for a checkpoint give --output",
                                   path),
                          err);
}
