#include "job/report_files.h"

#include "base/output.h"
#include "report/html.h"
#include "report/json.h"
#include "report/junit.h"
#include "report/markdown.h"

typedef ptq_status (*renderer)(const ptq_report *report, ptq_buffer *out, ptq_error *err);

static ptq_status junit_of_one(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    return ptq_outcomes_junit(&(ptq_outcome){.name = report->model, .report = report}, 1, out, err);
}

static ptq_status write_file(const char *path, renderer render, const ptq_report *report,
                             ptq_error *err)
{
    ptq_buffer text = {0};

    if (!path)
        return PTQ_OK;
    ptq_status status = render(report, &text, err);
    if (status == PTQ_OK)
        status = ptq_file_replace(path, text.data, text.size, err);
    ptq_buffer_free(&text);
    return status;
}

ptq_status ptq_report_files_write(const ptq_options *options, const ptq_report *report,
                                  ptq_error *err)
{
    PTQ_TRY(write_file(options->report.json, ptq_report_json, report, err));
    PTQ_TRY(write_file(options->report.html, ptq_report_html, report, err));
    PTQ_TRY(write_file(options->report.markdown, ptq_report_markdown, report, err));
    return write_file(options->report.junit, junit_of_one, report, err);
}
