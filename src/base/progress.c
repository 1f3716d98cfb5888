#include "base/progress.h"

#include <stdatomic.h>

typedef struct stage_run {
    const ptq_progress *progress;
    const char *stage;
    size_t count;
    ptq_task task;
    void *context;
    atomic_size_t done;
} stage_run;

ptq_status ptq_progress_report(const ptq_progress *progress, const char *stage, size_t done,
                               size_t total, ptq_error *err)
{
    if (!progress || !progress->report || progress->report(progress->user, stage, done, total))
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_CANCELLED, "cancelled");
}

static ptq_status report(const stage_run *run, size_t done, ptq_error *err)
{
    return ptq_progress_report(run->progress, run->stage, done, run->count, err);
}

static ptq_status run_and_report(void *context, size_t index, size_t worker, ptq_error *err)
{
    stage_run *run = context;

    PTQ_TRY(run->task(run->context, index, worker, err));
    const size_t done = atomic_fetch_add(&run->done, 1) + 1;
    return worker == 0 && done < run->count ? report(run, done, err) : PTQ_OK;
}

ptq_status ptq_progress_run(const ptq_progress *progress, const char *stage, ptq_pool *pool,
                            size_t count, ptq_task task, void *context, ptq_error *err)
{
    stage_run run = {progress, stage, count, task, context, 0};

    if (!count)
        return PTQ_OK;
    PTQ_TRY(report(&run, 0, err));

    const ptq_status status = ptq_pool_run(pool, count, run_and_report, &run, err);
    if (status == PTQ_ERR_MEMORY)
        ptq_error_locate(err, "%s", stage);
    return status == PTQ_OK ? report(&run, count, err) : status;
}
