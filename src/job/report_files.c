#include "job/report_files.h"

#include "base/files/memory_file.h"
#include "base/files/output.h"
#include "job/micro/c_array.h"
#include "report/html.h"
#include "report/json.h"
#include "report/junit.h"
#include "report/markdown.h"

#include <sys/stat.h>
#include <unistd.h>

/* Takes the text of a renderer that ended with `status`. */
static ptq_status save(const char *path, ptq_status status, ptq_buffer *text, ptq_error *err)
{
    if (status == PTQ_OK)
        status = ptq_file_replace(path, text->data, text->size, err);
    ptq_buffer_free(text);
    return status;
}

ptq_status ptq_report_file_write(const char *path, ptq_outcomes_renderer render,
                                 const ptq_outcome *outcomes, size_t count, ptq_error *err)
{
    ptq_buffer text = {0};

    return path ? save(path, render(outcomes, count, &text, err), &text, err) : PTQ_OK;
}

static ptq_status write_reports(const ptq_options *options, const ptq_report *report,
                                ptq_error *err)
{
    const ptq_outcome outcome = {.name = report->model, .report = report};
    ptq_buffer json = {0}, html = {0};

    if (options->report.json)
        PTQ_TRY(save(options->report.json, ptq_report_json(report, &json, err), &json, err));
    if (options->report.html)
        PTQ_TRY(save(options->report.html, ptq_report_html(report, &html, err), &html, err));
    PTQ_TRY(
        ptq_report_file_write(options->report.markdown, ptq_outcomes_markdown, &outcome, 1, err));
    return ptq_report_file_write(options->report.junit, ptq_outcomes_junit, &outcome, 1, err);
}

/* The model goes after all that is written, so a job that fails leaves the earlier one in place. */
static ptq_status publish(const ptq_options *options, ptq_report *report, ptq_staging *model,
                          ptq_staging *c_array, ptq_error *err)
{
    const bool has_c_array = options->c_array && model->path[0];

    if (has_c_array && report->passed)
        PTQ_TRY(ptq_c_array_stage(options->c_array, model->path, report, c_array, err));
    PTQ_TRY(write_reports(options, report, err));
    if (model->folder[0])
        PTQ_TRY(ptq_staging_publish(model, err));
    if (!has_c_array)
        return PTQ_OK;
    return report->passed ? ptq_staging_publish(c_array, err)
                          : ptq_c_array_remove(options->c_array, err);
}

ptq_status ptq_result_files_publish(const ptq_options *options, ptq_report *report,
                                    ptq_staging *model, ptq_error *err)
{
    ptq_staging c_array = {0};
    const ptq_status status = publish(options, report, model, &c_array, err);

    ptq_staging_close(&c_array);
    return status;
}

void ptq_report_files_remove(const ptq_guard *guard, const ptq_options *options)
{
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        const char *path = ptq_key_in_section(key, "report") ? ptq_key_path(key, options) : NULL;
        struct stat status;

        if (path && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
            ptq_guard_access(guard, path) != PTQ_MAY_NOTHING)
            unlink(path);
    }
}

static const char *if_writable(const ptq_guard *guard, const char *path)
{
    return ptq_guard_access(guard, path) == PTQ_MAY_WRITE ? path : NULL;
}

static const char *shown(const char *path)
{
    return path ? ptq_path_shown(path) : NULL;
}

void ptq_report_files_fail(const ptq_guard *guard, const ptq_options *options,
                           const ptq_outcome *outcome)
{
    ptq_buffer json = {0};
    ptq_error unheard;

    ptq_report_files_remove(guard, options);
    if (if_writable(guard, options->report.json))
        save(options->report.json,
             ptq_failure_json(shown(options->model), shown(options->output), outcome->error, &json,
                              &unheard),
             &json, &unheard);
    ptq_report_file_write(if_writable(guard, options->report.markdown), ptq_outcomes_markdown,
                          outcome, 1, &unheard);
    ptq_report_file_write(if_writable(guard, options->report.junit), ptq_outcomes_junit, outcome, 1,
                          &unheard);
}
