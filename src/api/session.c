#include "api/arguments.h"
#include "api/handles.h"

#include "batch/targets.h"
#include "config/memory.h"
#include "data/pushed.h"
#include "job/stream.h"

#include <stdlib.h>

struct ptq_session {
    const ptq_options *options;
    ptq_specs *specs;
    ptq_values inputs; /* that the batches feed */
    size_t room;       /* for samples in memory */
    ptq_pushed pushed[PTQ_FOR_CHECK + 1];
};

static ptq_status start(ptq_context *context, const ptq_config *config, ptq_session *session)
{
    static const char *const names[] = {"the calibration data", "the check data"};
    const ptq_options *options = &config->options;

    PTQ_TRY_MEMORY(session, &context->err);
    session->options = options;
    session->room = ptq_memory_whole(options);
    for (size_t i = 0; i < PTQ_COUNT(session->pushed); i++)
        session->pushed[i] =
            (ptq_pushed){names[i], &session->inputs, options->check.labels, .room = &session->room};
    PTQ_TRY(ptq_options_require_one_target(
        options, "save the samples to a file, and run the config as a batch", &context->err));
    PTQ_TRY(ptq_specs_read(context, config, &session->specs));

    ptq_model *model = session->specs->model;
    return ptq_stream_fed_inputs(model->graph, options, &model->arena, &session->inputs,
                                 &context->err);
}

ptq_status ptq_session_open(ptq_context *context, const ptq_config *config, ptq_session **session)
{
    PTQ_NEED(context, config && session);
    ptq_session *made = calloc(1, sizeof *made);
    const ptq_status status = start(context, config, made);

    if (status != PTQ_OK)
        ptq_session_free(made);
    *session = status == PTQ_OK ? made : NULL;
    return ptq_api_end(context, status);
}

const ptq_specs *ptq_session_specs(const ptq_session *session)
{
    return session ? session->specs : NULL;
}

static ptq_status push(ptq_session *session, ptq_purpose purpose, const ptq_view *arrays,
                       size_t count, ptq_arena *work, ptq_error *err)
{
    ptq_pushed_array *batch;

    if ((size_t)purpose >= PTQ_COUNT(session->pushed))
        return ptq_fail(err, PTQ_ERR_USAGE, "unknown purpose %d; pass a ptq_purpose", (int)purpose);
    if (!ptq_session_wants_more(session, purpose))
        return PTQ_OK;
    /* Nothing will be checked on these, so their labels may be anything, such as soft ones. */
    if (purpose == PTQ_FOR_CALIBRATION && !session->pushed[purpose].batches &&
        (session->options->check.data || session->pushed[PTQ_FOR_CHECK].batches))
        session->pushed[purpose].labels_name = NULL;
    PTQ_NEW(batch, work, count, err);
    for (size_t i = 0; i < count; i++) {
        ptq_strided array;

        batch[i].name = arrays[i].name;
        PTQ_TRY_AT(ptq_view_read(&arrays[i], &array, err), err, "array %zu", i);
        PTQ_TRY(ptq_strided_load(&array, array.tensor.type, work, &batch[i].tensor, err));
    }
    return ptq_pushed_add(&session->pushed[purpose], batch, count, err);
}

ptq_status ptq_session_push(ptq_context *context, ptq_session *session, ptq_purpose purpose,
                            const ptq_view *arrays, size_t count)
{
    ptq_arena work = {0};

    PTQ_NEED(context, session && arrays);
    const ptq_status status = push(session, purpose, arrays, count, &work, &context->err);
    ptq_arena_free(&work);
    return ptq_api_end(context, status);
}

bool ptq_session_wants_more(const ptq_session *session, ptq_purpose purpose)
{
    const size_t limit = session ? (size_t)session->options->calibration.samples : 0;

    return session && (purpose != PTQ_FOR_CALIBRATION || !limit ||
                       session->pushed[PTQ_FOR_CALIBRATION].count < limit);
}

/* The config's options, with what was pushed in place of its files. */
static ptq_options fed_options(const ptq_session *session)
{
    const ptq_pushed *calibration = &session->pushed[PTQ_FOR_CALIBRATION];
    const ptq_pushed *check = &session->pushed[PTQ_FOR_CHECK];
    ptq_options options = *session->options;

    if (calibration->segments.count) {
        options.calibration.data = calibration->name;
        options.pushed.calibration = calibration;
    }
    if (check->segments.count) {
        options.check.data = check->name;
        options.pushed.check = check;
    }
    return options;
}

ptq_status ptq_session_finish(ptq_context *context, const ptq_session *session,
                              const ptq_job_options *options, ptq_report **report)
{
    PTQ_NEED(context, session && report);
    return ptq_run(context, &(ptq_config){.options = fed_options(session)}, options, report);
}

ptq_status ptq_session_check(ptq_context *context, const ptq_session *session,
                             const ptq_job_options *options, ptq_report **report)
{
    PTQ_NEED(context, session && report);
    return ptq_check(context, &(ptq_config){.options = fed_options(session)}, options, report);
}

void ptq_session_free(ptq_session *session)
{
    if (!session)
        return;
    for (size_t i = 0; i < PTQ_COUNT(session->pushed); i++)
        ptq_pushed_free(&session->pushed[i]);
    ptq_specs_free(session->specs);
    free(session);
}
