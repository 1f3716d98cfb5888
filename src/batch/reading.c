/* From configs and folders to a batch's jobs. */
#include "base/files/mapping.h"
#include "base/files/paths.h"
#include "batch/batch.h"
#include "batch/matrix.h"
#include "data/folder.h"

#include <string.h>

ptq_status ptq_batch_new_job(ptq_batch *batch, const char *name, ptq_batch_job **job,
                             ptq_error *err)
{
    PTQ_NEW(*job, &batch->arena, 1, err);
    (*job)->options = ptq_options_default();
    PTQ_TRY_MEMORY((*job)->outcome.name = ptq_arena_text(&batch->arena, name, strlen(name)), err);
    PTQ_PUSH(batch->jobs, &batch->arena, err, *job);
    batch->prepared = false;
    return PTQ_OK;
}

/* With the failure that `err` holds. */
static ptq_status add_unreadable(ptq_batch *batch, const char *name, ptq_status status,
                                 ptq_error *err)
{
    ptq_batch_job *job;

    PTQ_TRY(ptq_batch_new_job(batch, name, &job, err));
    job->unreadable = true;
    ptq_batch_record_failure(batch, job, status, err);
    return PTQ_OK;
}

static ptq_status add_jobs(ptq_batch *batch, ptq_job_matrix *matrix, ptq_bytes text, ptq_error *err)
{
    const ptq_status parsed = ptq_matrix_parse(matrix, text, err);

    if (parsed != PTQ_OK) {
        PTQ_TRY(add_unreadable(batch, matrix->document.origin, parsed, err));
        return ptq_matrix_broken_options(matrix, &batch->jobs.items[batch->jobs.count - 1]->options,
                                         err);
    }
    for (size_t i = 0; i < matrix->job_count; i++) {
        const char *name = ptq_matrix_job_name(matrix, i, &matrix->document.arena);
        ptq_batch_job *job;

        PTQ_TRY_MEMORY(name, err);
        PTQ_TRY(ptq_batch_new_job(batch, name, &job, err));

        const ptq_status status = ptq_matrix_job_options(matrix, i, &job->options, err);
        job->unreadable = status != PTQ_OK;
        if (job->unreadable)
            ptq_batch_record_failure(batch, job, status, err);
    }
    return PTQ_OK;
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
        return add_unreadable(batch, path, status, err);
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
        return add_unreadable(batch, path, listed, err);
    for (size_t i = 0; i < inside.files.count; i++)
        if (is_config(inside.files.items[i]))
            PTQ_TRY(read_file(batch, inside.files.items[i], err));
    if (batch->jobs.count > before)
        return PTQ_OK;
    return add_unreadable(batch, path,
                          ptq_fail(err, PTQ_ERR_CONFIG,
                                   "%s: this folder has no .yaml or .yml files; check the path, "
                                   "or for a checkpoint give --output",
                                   path),
                          err);
}
