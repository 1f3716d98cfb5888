#include "api/handles.h"

#include "api/arguments.h"
#include "job/check/user_metric.h"

#include <math.h>
#include <stdlib.h>

typedef struct registered_metric {
    ptq_user_metric metric; /* first, so that a job's call leads back here */
    ptq_metric_callback callback;
    void *user;
    bool takes_file;
} registered_metric;

static ptq_status view_outputs(ptq_inference *inference, const ptq_view **views, ptq_error *err)
{
    const ptq_values *outputs = &inference->reference->outputs;
    const size_t count = inference->count * outputs->count;
    ptq_view *made;

    PTQ_NEW(made, &inference->arena, count, err);
    for (size_t i = 0; i < count; i++) {
        const ptq_tensor *result = &inference->results[i];

        made[i] = (ptq_view){result->data, ptq_element_of(result->type), result->shape.rank,
                             result->shape.dims, .name = outputs->items[i % outputs->count]->name};
    }
    *views = made;
    return PTQ_OK;
}

static ptq_status ask(const registered_metric *self, const ptq_metric_input *input, double *value,
                      ptq_error *err)
{
    ptq_metric_result result = {.value = NAN};
    const ptq_status status = self->callback(self->user, input, &result);
    const bool is_kept = status == PTQ_ERR_MEMORY || status == PTQ_ERR_IO;

    *value = result.value;
    if (status == PTQ_OK)
        return PTQ_OK;
    if (status == PTQ_ERR_CANCELLED)
        return ptq_fail(err, PTQ_ERR_CANCELLED, "cancelled");
    return ptq_fail(err, is_kept ? status : PTQ_ERR_DATA, "%.*s", (int)sizeof result.message,
                    *result.message ? result.message : "it failed");
}

static ptq_status call_metric(const ptq_user_metric *metric, ptq_scored *scored, double *value,
                              ptq_error *err)
{
    const registered_metric *self = (const registered_metric *)metric;
    ptq_inference *inference = &scored->inference;
    ptq_staging staging = {0};
    ptq_metric_input input = {scored->is_quantized, inference->count,
                              .output_count = inference->reference->outputs.count};
    ptq_status status;

    if (self->takes_file) {
        status = ptq_scored_save(scored, &staging, err);
        input.file = staging.path;
        ptq_arena_free(&inference->arena); /* its reader may need as much memory */
    } else {
        status = view_outputs(inference, &input.outputs, err);
        input.indices = scored->indices;
        input.files = scored->files;
        input.names = scored->names;
    }
    if (status == PTQ_OK)
        status = ask(self, &input, value, err);
    ptq_staging_close(&staging);
    return status;
}

ptq_status ptq_context_set_metric(ptq_context *context, ptq_metric_callback callback, void *user,
                                  uint64_t flags)
{
    registered_metric *made = NULL;

    PTQ_NEED(context, true);
    PTQ_TRY(ptq_api_end(context, ptq_flags_check(flags, PTQ_METRIC_FILE, &context->err)));
    if (callback) {
        made = malloc(sizeof *made);
        if (!made)
            return ptq_api_end(context, ptq_no_memory(&context->err));
        *made = (registered_metric){{call_metric}, callback, user, flags & PTQ_METRIC_FILE};
    }
    free(context->metric);
    context->metric = made ? &made->metric : NULL;
    return PTQ_OK;
}
