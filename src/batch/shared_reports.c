/* Reports on several jobs at once. */
#include "base/output.h"
#include "base/paths.h"
#include "batch/batch.h"
#include "report/junit.h"
#include "report/markdown.h"

#include <string.h>

typedef struct shared_report {
    const char *key;
    ptq_outcomes_renderer render;
} shared_report;

static const shared_report shared_reports[] = {
    {"report.junit", ptq_outcomes_junit},
    {"report.markdown", ptq_outcomes_markdown},
};

bool ptq_key_is_shared(const ptq_key *key)
{
    for (size_t i = 0; i < PTQ_COUNT(shared_reports); i++)
        if (strcmp(key->name, shared_reports[i].key) == 0)
            return true;
    return false;
}

static ptq_status write_file(const char *path, ptq_outcomes_renderer render,
                             const ptq_outcome *outcomes, size_t count, ptq_error *err)
{
    ptq_buffer text = {0};
    ptq_status status = render(outcomes, count, &text, err);

    if (status == PTQ_OK)
        status = ptq_file_replace(path, text.data, text.size, err);
    ptq_buffer_free(&text);
    return status;
}

/* A config that broke before it named its file goes into every one, so that none hides it. */
static size_t gather(const ptq_batch *batch, const char *const *places, const char *place,
                     ptq_outcome *outcomes)
{
    size_t count = 0;

    for (size_t i = 0; i < batch->jobs.count; i++)
        if (places[i] ? strcmp(places[i], place) == 0 : batch->jobs.items[i]->unreadable)
            outcomes[count++] = batch->jobs.items[i]->outcome;
    return count;
}

static ptq_status write_kind(const ptq_batch *batch, const shared_report *kind, ptq_arena *arena,
                             ptq_error *err)
{
    const ptq_key *key = ptq_key_find(kind->key, false);
    ptq_names written = {0};
    ptq_outcome *outcomes;
    const char **places;

    PTQ_NEW(outcomes, arena, batch->jobs.count, err);
    PTQ_NEW(places, arena, batch->jobs.count, err);
    for (size_t i = 0; i < batch->jobs.count; i++) {
        const char *path = ptq_key_path(key, &batch->jobs.items[i]->options);

        if (path)
            PTQ_TRY_MEMORY(places[i] = ptq_path_resolve(path, arena), err);
    }
    for (size_t i = 0; i < batch->jobs.count; i++) {
        if (!places[i] || ptq_names_get(&written, places[i]))
            continue;
        PTQ_TRY(ptq_names_set(&written, arena, places[i], outcomes, err));
        PTQ_TRY(write_file(ptq_key_path(key, &batch->jobs.items[i]->options), kind->render,
                           outcomes, gather(batch, places, places[i], outcomes), err));
    }
    return PTQ_OK;
}

ptq_status ptq_batch_write_shared(const ptq_batch *batch, ptq_error *err)
{
    ptq_arena arena = {0};
    ptq_status status = PTQ_OK;

    for (size_t i = 0; i < PTQ_COUNT(shared_reports) && status == PTQ_OK; i++)
        status = write_kind(batch, &shared_reports[i], &arena, err);
    ptq_arena_free(&arena);
    return status;
}

ptq_status ptq_batch_describe(const ptq_batch *batch, ptq_outcomes_renderer render, ptq_buffer *out,
                              ptq_error *err)
{
    ptq_arena arena = {0};
    ptq_outcome *outcomes;

    PTQ_NEW(outcomes, &arena, batch->jobs.count, err);
    for (size_t i = 0; i < batch->jobs.count; i++)
        outcomes[i] = batch->jobs.items[i]->outcome;

    const ptq_status status = render(outcomes, batch->jobs.count, out, err);
    ptq_arena_free(&arena);
    return status;
}
