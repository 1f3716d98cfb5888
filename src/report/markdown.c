#include "report/markdown.h"

#include "report/findings.h"
#include "report/text.h"

#include <math.h>
#include <string.h>

/* A comment on GitHub holds 65,536 characters. */
enum { ROOM_FOR_ROWS = 30000, ROOM_FOR_DETAILS = 55000, OUTPUTS_SHOWN = 12 };

/* Takes text without control characters, and frees it. An escaped @ or # would still notify someone
 * or link to an issue, which an empty comment after it prevents. */
static void append_inert(ptq_buffer *out, ptq_buffer *text)
{
    out->failed |= text->failed;
    for (size_t i = 0; i < text->size; i++) {
        const char c = text->data[i];
        const bool starts_link = (c == ':' && text->data[i + 1] != ' ') ||
                                 (c == '.' && i >= 3 && memcmp(text->data + i - 3, "www", 3) == 0);

        ptq_buffer_printf(out, "%s%c%s", strchr("\\`*_[]<>|~&$!#{}", c) || starts_link ? "\\" : "",
                          c, c == '@' || c == '#' ? "<!---->" : "");
    }
    ptq_buffer_free(text);
}

static void append_text(ptq_buffer *out, const char *before, const char *text, const char *after)
{
    ptq_buffer escaped = {0};

    ptq_buffer_printf(out, "%s", before);
    ptq_text_escape(&escaped, text);
    append_inert(out, &escaped);
    ptq_buffer_printf(out, "%s", after);
}

static void append_row(ptq_buffer *out, const ptq_outcome *outcome)
{
    const ptq_report *report = outcome->report;
    const ptq_outcome_types types = ptq_outcome_list_types(outcome);

    if (!report) {
        append_text(out, outcome->error ? "| ❌ ERROR | " : "| NOT RUN | ", outcome->name,
                    " | | | | | |\n");
        return;
    }
    ptq_buffer_printf(out, "| %s %s", report->passed ? "✅" : "❌", ptq_report_verdict(report));
    append_text(out, " | ", outcome->name, " | ");
    ptq_buffer_printf(out, "%s → %s | %s |", ptq_bytes_figure(report->size.float_bytes).text,
                      ptq_bytes_figure(report->size.quantized_bytes).text,
                      ptq_decibels_figure(ptq_report_lowest_sqnr(report)).text);
    if (!isnan(report->accuracy.of_float))
        ptq_buffer_printf(out, " %s → %s", ptq_percent_figure(report->accuracy.of_float).text,
                          ptq_percent_figure(report->accuracy.of_quantized).text);
    append_text(out, " | ", types.weights.text, " | ");
    append_text(out, "", types.activations.text, " |\n");
}

static void append_requirements(ptq_buffer *out, const ptq_report *report)
{
    for (size_t i = 0; i < report->requirements.count; i++) {
        ptq_buffer sentence = {0};

        ptq_buffer_printf(out, "- %s ", report->requirements.items[i].met ? "Met:" : "**Missed:**");
        ptq_requirement_describe(&report->requirements.items[i], &sentence);
        append_inert(out, &sentence);
        ptq_buffer_printf(out, "\n");
    }
    for (size_t i = 0; i < report->warnings.count; i++)
        append_text(out, report->warnings.items[i].prominent ? "- **Warning:** " : "- Warning: ",
                    report->warnings.items[i].text, "\n");
    if (report->next_step)
        append_text(out, "- Next: ", report->next_step, "\n");
}

static void append_figures(ptq_buffer *out, const ptq_report *report)
{
    size_t worst[PTQ_WORST_LAYERS];
    const size_t count = ptq_report_worst_layers(report, worst, PTQ_COUNT(worst));

    if (report->outputs.count)
        ptq_buffer_printf(out,
                          "\n| Output | Kind | SQNR | Agreement | Its 95%% interval | Its task |\n"
                          "|---|---|--:|--:|--:|---|\n");
    for (size_t i = 0; i < PTQ_MIN(report->outputs.count, OUTPUTS_SHOWN); i++) {
        const ptq_output_report *output = &report->outputs.items[i];
        const ptq_estimate *of = output->figures.of;

        append_text(out, "| ", ptq_short_name(output->name).text, " | ");
        ptq_buffer_printf(out, "%s | %s | %s | %s | ", output->kind,
                          ptq_decibels_figure(of[PTQ_OF_SQNR].value).text,
                          ptq_percent_figure(of[PTQ_OF_AGREEMENT].value).text,
                          ptq_interval_figure(of[PTQ_OF_AGREEMENT].interval).text);
        ptq_output_describe(output, out);
        ptq_buffer_printf(out, " |\n");
    }
    if (count)
        ptq_buffer_printf(out, "\n| Worst layers | Operator | Blame | SQNR of its weights |\n"
                               "|---|---|--:|--:|\n");
    for (size_t i = 0; i < count; i++) {
        const ptq_layer_report *layer = &report->layers.items[worst[i]];

        append_text(out, "| ", ptq_short_name(layer->name).text, "");
        append_text(out, " | ", layer->op, " | ");
        ptq_buffer_printf(out, "%s | %s |\n", ptq_percent_figure(layer->blame).text,
                          ptq_decibels_figure(layer->weights ? layer->weight_sqnr_db : NAN).text);
    }
}

static void append_details(ptq_buffer *out, const ptq_outcome *outcome, bool with_figures)
{
    append_text(out, "\n### ", outcome->name, "\n\n");
    if (!outcome->report) {
        append_text(out, "- **Error:** ", outcome->error, "\n");
        return;
    }
    ptq_user_metric_describe(&outcome->report->metric, "- Metric: ", out);
    append_requirements(out, outcome->report);
    if (with_figures)
        append_figures(out, outcome->report);
}

static bool went_wrong(const ptq_outcome *outcome)
{
    return outcome->report ? !outcome->report->passed : outcome->error != NULL;
}

/* Jobs that went wrong come first, in the table and in the details. */
static void append_jobs(ptq_buffer *out, const ptq_outcome *outcomes, size_t count, bool details)
{
    size_t left_out = 0;

    for (int wrong = 1; wrong >= 0; wrong--)
        for (const ptq_outcome *o = outcomes; o < outcomes + count; o++) {
            const bool says_more =
                wrong || (o->report &&
                          (count == 1 || o->report->warnings.count || o->report->metric.better));

            if (went_wrong(o) != wrong || (details && !says_more))
                continue;
            if (out->size > (details ? ROOM_FOR_DETAILS : ROOM_FOR_ROWS))
                left_out++;
            else if (details)
                append_details(out, o, wrong || count == 1);
            else
                append_row(out, o);
        }
    if (left_out)
        ptq_buffer_printf(out, "\nThere is no room for %zu more.\n", left_out);
}

ptq_status ptq_outcomes_markdown(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                                 ptq_error *err)
{
    ptq_buffer_printf(out, "## Quantization, ");
    PTQ_TRY(ptq_outcomes_line(outcomes, count, out, err));
    ptq_buffer_printf(
        out, "\n| Verdict | Job | Size | Lowest SQNR | Accuracy | Weights | Activations |\n"
             "|---|---|--:|--:|--:|---|---|\n");
    append_jobs(out, outcomes, count, false);
    append_jobs(out, outcomes, count, true);
    return ptq_buffer_check(out, err);
}

ptq_status ptq_report_markdown(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    return ptq_outcomes_markdown(&(ptq_outcome){.name = report->model, .report = report}, 1, out,
                                 err);
}
