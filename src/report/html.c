#include "report/html.h"

#include "base/json.h"
#include "report/findings.h"
#include "report/json.h"
#include "report/summary.h"

#include <string.h>

/* The build makes these lists of bytes from the files in page/. */
static const char style[] = {
#include "page.css.inc"
};
static const char script[] = {
/* clang-format off */
#include "elements.js.inc"
#include "charts.js.inc"
#include "loss.js.inc"
#include "mixes.js.inc"
#include "page.js.inc"
    /* clang-format on */
};

static json_t *rules_json(const ptq_rule_report *rules, size_t count)
{
    ptq_buffer text = {0};

    ptq_buffer_append(&text, "", 0);
    for (size_t i = 0; i < count; i++)
        ptq_rule_describe(&rules[i], &text);

    json_t *json = text.failed ? NULL : ptq_json_text(text.data);
    ptq_buffer_free(&text);
    return json;
}

/* What the page shows beyond the JSON report. */
static ptq_status study_json(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    json_t *root = ptq_fields_write(ptq_report_rows, report, PTQ_IN_PAGE, NULL);

    root = ptq_json_set(root, "verdict", json_string(ptq_report_verdict(report)));
    root = ptq_json_set(root, "doubtful", json_boolean(ptq_report_is_doubtful(report)));
    root = ptq_json_set(root, "margin", json_integer(PTQ_SPREAD_MARGIN));
    root =
        ptq_json_set(root, "searched_rules", rules_json(report->rules.items, report->rules.count));
    root = ptq_json_set(root, "suggested_rules",
                        rules_json(report->study.rules.items, report->study.rules.count));
    /* Compact, since each bin of a histogram would take a line. */
    ptq_json_encode(root, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12), out);
    json_decref(root);
    return ptq_buffer_check(out, err);
}

typedef ptq_status (*renderer)(const ptq_report *report, ptq_buffer *out, ptq_error *err);

/* No name can end the element that it stands in. */
static ptq_status embed(const ptq_report *report, renderer render, bool as_json, ptq_buffer *out,
                        ptq_error *err)
{
    ptq_buffer text = {0};
    const ptq_status status = render(report, &text, err);

    for (const char *rest = text.data; status == PTQ_OK && rest && *rest;) {
        const size_t plain = strcspn(rest, "<&");

        ptq_buffer_append(out, rest, plain);
        rest += plain;
        if (*rest)
            ptq_buffer_printf(out, as_json ? "\\u%04x" : "&#%d;", *rest++);
    }
    ptq_buffer_free(&text);
    return status;
}

ptq_status ptq_report_html(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    ptq_buffer_printf(out,
                      "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                      "img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
                      "<title>ptq report</title>\n<style>\n%.*s</style>\n<body>\n"
                      "<main><pre>\n",
                      (int)sizeof style, style);
    PTQ_TRY(embed(report, ptq_report_summary, false, out, err)); /* for where scripts are off */
    ptq_buffer_printf(out, "</pre></main>\n<script type=\"application/json\" id=\"report\">\n");
    PTQ_TRY(embed(report, ptq_report_json, true, out, err));
    ptq_buffer_printf(out, "</script>\n<script type=\"application/json\" id=\"study\">\n");
    PTQ_TRY(embed(report, study_json, true, out, err));
    ptq_buffer_printf(out, "</script>\n<script type=\"module\">\n%.*s</script>\n</body>\n</html>\n",
                      (int)sizeof script, script);
    return ptq_buffer_check(out, err);
}
