#include "api/handles.h"

#include "report/text.h"

#include <stdlib.h>
#include <strings.h>

const char *ptq_version(void)
{
    return PTQ_VERSION_TEXT;
}

ptq_context *ptq_context_create(void)
{
    ptq_context *context = calloc(1, sizeof *context);

    if (context)
        context->engine.kernels = ptq_kernels_for(PTQ_ISA_COUNT);
    return context;
}

void ptq_context_free(ptq_context *context)
{
    if (!context)
        return;
    ptq_pool_free(context->engine.pool);
    ptq_buffer_free(&context->message);
    free(context->metric);
    free(context);
}

const char *ptq_context_error(const ptq_context *context)
{
    if (!context || context->message.failed)
        return "out of memory";
    return context->message.data ? context->message.data : "";
}

ptq_status ptq_context_set_threads(ptq_context *context, size_t threads)
{
    ptq_pool *pool = NULL;

    PTQ_NEED(context, true);
    if (threads)
        PTQ_TRY(ptq_api_end(context, ptq_pool_create(threads, &pool, &context->err)));
    ptq_pool_free(context->engine.pool);
    context->engine.pool = pool;
    return PTQ_OK;
}

ptq_status ptq_context_set_isa(ptq_context *context, const char *isa)
{
    PTQ_NEED(context, true);
    for (ptq_isa cap = 0; cap < PTQ_ISA_COUNT; cap++)
        if (!isa || strcasecmp(isa, ptq_isa_names[cap]) == 0) {
            context->engine.kernels = ptq_kernels_for(isa ? cap : PTQ_ISA_COUNT);
            return PTQ_OK;
        }

    ptq_buffer known = {0};
    for (ptq_isa cap = 0; cap < PTQ_ISA_COUNT; cap++)
        ptq_buffer_printf(&known, "%s%s", cap ? ", " : "", ptq_isa_names[cap]);
    const ptq_status status =
        known.failed ? ptq_no_memory(&context->err)
                     : ptq_fail(&context->err, PTQ_ERR_USAGE,
                                "unknown instruction set '%s'; choose from %s", isa, known.data);
    ptq_buffer_free(&known);
    return ptq_api_end(context, status);
}

void ptq_context_set_progress(ptq_context *context, ptq_progress_callback callback, void *user)
{
    if (context)
        context->engine.progress = (ptq_progress){callback, user};
}

void ptq_context_set_cancel(ptq_context *context, ptq_cancel_callback callback, void *user)
{
    if (context)
        context->cancel = (ptq_cancel){callback, user};
}

void ptq_context_set_log(ptq_context *context, ptq_log_callback callback, void *user)
{
    if (!context)
        return;
    context->log = callback;
    context->log_user = user;
}

ptq_status ptq_context_set_team(ptq_context *context, size_t member, size_t members,
                                ptq_claim_callback claim, ptq_publish_callback publish, void *user)
{
    PTQ_NEED(context, members < 2 || (claim && publish));
    if (member >= members)
        return ptq_api_end(context, ptq_fail(&context->err, PTQ_ERR_USAGE,
                                             "there is no member %zu of %zu; count from 0", member,
                                             members));
    context->engine.team = (ptq_team){member, members, claim, publish, user};
    return PTQ_OK;
}

void ptq_text_free(char *text)
{
    free(text);
}

ptq_status ptq_api_end(ptq_context *context, ptq_status status)
{
    ptq_pool_watch(context->engine.pool, (ptq_cancel){0});
    if (status != PTQ_OK) {
        ptq_error_show_paths(&context->err);
        ptq_buffer_free(&context->message);
        ptq_text_escape(&context->message, context->err.message);
    }
    return status;
}

ptq_status ptq_api_end_with_text(ptq_context *context, ptq_status status, ptq_buffer *made,
                                 char **text)
{
    if (status == PTQ_OK)
        status = ptq_buffer_check(made, &context->err);
    if (status != PTQ_OK)
        ptq_buffer_free(made);
    *text = made->data;
    return ptq_api_end(context, status);
}

ptq_status ptq_api_start_threads(ptq_context *context)
{
    if (!context->engine.pool)
        PTQ_TRY(ptq_pool_create(0, &context->engine.pool, &context->err));
    ptq_pool_watch(context->engine.pool, context->cancel);
    return PTQ_OK;
}

ptq_status ptq_api_log(ptq_context *context, const ptq_warning *warnings, size_t count)
{
    for (size_t i = 0; i < count && context->log; i++) {
        ptq_buffer line = {0};

        ptq_text_escape(&line, warnings[i].text);
        const ptq_status status = ptq_buffer_check(&line, &context->err);
        if (status == PTQ_OK)
            context->log(context->log_user,
                         warnings[i].prominent ? PTQ_LOG_SEVERE : PTQ_LOG_WARNING, line.data);
        ptq_buffer_free(&line);
        PTQ_TRY(status);
    }
    return PTQ_OK;
}
