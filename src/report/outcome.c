#include "report/outcome.h"

#include "report/findings.h"

#include <stdio.h>
#include <string.h>

#define ROW "%-9s %9s %8s %9s %9s %9s  %-*s  %-*s %8s  %s"

ptq_outcome_tally ptq_outcomes_tally(const ptq_outcome *outcomes, size_t count)
{
    ptq_outcome_tally tally = {0};

    for (size_t i = 0; i < count; i++) {
        const ptq_report *report = outcomes[i].report;

        if (!report) {
            ++*(outcomes[i].error ? &tally.failed : &tally.waiting);
            continue;
        }
        ++*(report->passed ? &tally.passed : &tally.missed);
        tally.seconds += report->seconds;
    }
    return tally;
}

/* Of "int8" in "int8 per channel", and of "dynamic int8" in "dynamic int8 in blocks". */
static size_t type_length(const char *text)
{
    const size_t start = strncmp(text, "dynamic ", strlen("dynamic ")) ? 0 : strlen("dynamic ");

    return start + strcspn(text + start, " ,<");
}

static bool is_among(const char *type, const char *const *others, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (type_length(others[i]) == type_length(type) &&
            strncmp(others[i], type, type_length(type)) == 0)
            return true;
    return false;
}

static ptq_figure list_types(const ptq_report *report, bool of_weights)
{
    enum { MOST_SHOWN = 3 };
    const char *types[MOST_SHOWN + 1];
    ptq_figure list = {"-"};
    size_t count = 0;

    for (size_t i = 0; report && i < report->layers.count && count <= MOST_SHOWN; i++) {
        const ptq_layer_report *layer = &report->layers.items[i];
        const char *type = of_weights ? layer->weights : layer->input;

        if (layer->weights && !is_among(type, types, count))
            types[count++] = type;
    }
    for (size_t i = 0; i < count; i++) {
        const char *type = i < MOST_SHOWN ? types[i] : "...";
        const size_t end = i ? strlen(list.text) : 0;

        snprintf(list.text + end, sizeof list.text - end, "%s%.*s", i ? "+" : "",
                 (int)type_length(type), type);
    }
    return list;
}

ptq_outcome_types ptq_outcome_list_types(const ptq_outcome *outcome)
{
    return (ptq_outcome_types){list_types(outcome->report, true),
                               list_types(outcome->report, false)};
}

typedef struct widths {
    int weights, activations;
} widths;

static void print_row(const ptq_outcome *outcome, widths width, ptq_buffer *out)
{
    const ptq_figure none = {"-"};
    const ptq_report *report = outcome->report;
    const ptq_outcome_types types = ptq_outcome_list_types(outcome);

    if (!report) {
        ptq_text_line(out, ROW, outcome->error ? "ERROR" : "NOT RUN", "-", "-", "-", "-", "-",
                      width.weights, "-", width.activations, "-", "-", outcome->name);
        return;
    }
    const uint64_t bytes = report->size.quantized_bytes;
    const double share = 100.0 * (double)bytes / (double)PTQ_MAX(report->size.float_bytes, 1);
    const double drop = report->accuracy.of_float - report->accuracy.of_quantized;

    ptq_text_line(
        out, ROW, ptq_report_verdict(report), (bytes ? ptq_bytes_figure(bytes) : none).text,
        (bytes ? ptq_real_figure(share, 0, "%") : none).text,
        ptq_real_figure(ptq_report_lowest_sqnr(report), 1, " dB").text,
        ptq_real_figure(100 * report->accuracy.of_quantized, 2, "%").text,
        ptq_real_figure(100 * drop, 2, "%").text, width.weights, types.weights.text,
        width.activations, types.activations.text,
        report->cached ? "cached" : ptq_real_figure(report->seconds, 1, " s").text, outcome->name);
}

ptq_status ptq_outcomes_table(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                              ptq_error *err)
{
    widths width = {sizeof "weights" - 1, sizeof "activations" - 1};

    for (size_t i = 0; i < count; i++) {
        const ptq_outcome_types types = ptq_outcome_list_types(&outcomes[i]);

        width.weights = PTQ_MAX(width.weights, (int)strlen(types.weights.text));
        width.activations = PTQ_MAX(width.activations, (int)strlen(types.activations.text));
    }
    ptq_text_line(out, ROW, "verdict", "size", "of float", "SQNR", "accuracy", "drop",
                  width.weights, "weights", width.activations, "activations", "time", "job");
    for (size_t i = 0; i < count; i++)
        print_row(&outcomes[i], width, out);
    ptq_buffer_printf(out, "\n");
    return ptq_outcomes_line(outcomes, count, out, err);
}

ptq_status ptq_outcomes_line(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                             ptq_error *err)
{
    const ptq_outcome_tally tally = ptq_outcomes_tally(outcomes, count);

    ptq_buffer_printf(out, "%zu job%s: %zu passed, %zu missed a requirement, %zu failed", count,
                      ptq_plural(count), tally.passed, tally.missed, tally.failed);
    if (tally.waiting)
        ptq_buffer_printf(out, ", %zu not run", tally.waiting);
    ptq_buffer_printf(out, "\n");
    return ptq_buffer_check(out, err);
}
