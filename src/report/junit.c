#include "report/junit.h"

#include "report/summary.h"
#include "report/text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Takes text that is free of what XML forbids, as all of text.h's is, and frees it. */
static void append_markup_free(ptq_buffer *out, ptq_buffer *text)
{
    static const char special[] = "&<>\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&quot;"};

    out->failed |= text->failed;
    if (text->size && text->data[text->size - 1] == '\n')
        text->size--;
    for (size_t i = 0; i < text->size; i++) {
        const char *found = strchr(special, text->data[i]);

        if (found)
            ptq_buffer_printf(out, "%s", entities[found - special]);
        else
            ptq_buffer_append(out, &text->data[i], 1);
    }
    ptq_buffer_free(text);
}

static void append_text(ptq_buffer *out, const char *text)
{
    ptq_buffer escaped = {0};

    ptq_text_escape(&escaped, text);
    append_markup_free(out, &escaped);
}

static void append_report(ptq_buffer *out, const ptq_report *report,
                          ptq_status (*render)(const ptq_report *, ptq_buffer *, ptq_error *))
{
    ptq_buffer text = {0};
    ptq_error no_memory;

    out->failed |= render(report, &text, &no_memory) != PTQ_OK;
    append_markup_free(out, &text);
}

/* By whole numbers, since the host program's locale may write a decimal comma. */
static void append_time(ptq_buffer *out, double seconds)
{
    const int64_t ms = llround(1000 * seconds);

    ptq_buffer_printf(out, " time=\"%" PRId64 ".%03" PRId64 "\">\n", ms / 1000, ms % 1000);
}

static void append_findings(ptq_buffer *out, const ptq_report *report)
{
    const char *element = report->passed ? "system-out" : "failure";

    ptq_buffer_printf(out, "      <%s", element);
    if (!report->passed) {
        ptq_buffer_printf(out, " type=\"requirement\" message=\"");
        append_report(out, report, ptq_report_line);
        ptq_buffer_printf(out, "\"");
    }
    ptq_buffer_printf(out, ">");
    append_report(out, report, ptq_report_summary);
    ptq_buffer_printf(out, "</%s>\n", element);
}

/* Some consumers show the message, and others the text. */
static void append_error(ptq_buffer *out, const char *error)
{
    ptq_buffer_printf(out, "      <error type=\"job\" message=\"");
    append_text(out, error);
    ptq_buffer_printf(out, "\">");
    append_text(out, error);
    ptq_buffer_printf(out, "</error>\n");
}

static void append_case(ptq_buffer *out, const ptq_outcome *outcome)
{
    ptq_buffer_printf(out, "    <testcase classname=\"quantize\" name=\"");
    append_text(out, outcome->name);
    ptq_buffer_printf(out, "\"");
    append_time(out, outcome->report ? outcome->report->seconds : 0);
    if (outcome->report)
        append_findings(out, outcome->report);
    else if (outcome->error)
        append_error(out, outcome->error);
    else
        ptq_buffer_printf(out, "      <skipped/>\n");
    ptq_buffer_printf(out, "    </testcase>\n");
}

ptq_status ptq_outcomes_junit(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                              ptq_error *err)
{
    const ptq_outcome_tally tally = ptq_outcomes_tally(outcomes, count);

    ptq_buffer_printf(out,
                      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                      "<testsuites name=\"quantize\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\"",
                      count, tally.missed, tally.failed);
    append_time(out, tally.seconds);
    ptq_buffer_printf(out,
                      "  <testsuite name=\"quantize\" tests=\"%zu\" failures=\"%zu\" "
                      "errors=\"%zu\" skipped=\"%zu\"",
                      count, tally.missed, tally.failed, tally.waiting);
    append_time(out, tally.seconds);
    for (size_t i = 0; i < count; i++)
        append_case(out, &outcomes[i]);
    ptq_buffer_printf(out, "  </testsuite>\n</testsuites>\n");
    return ptq_buffer_check(out, err);
}
