#include "report/outcome.h"

#include "report/findings.h"
#include "report/text.h"

#define ROW "%-9s %9s %8s %9s %9s %9s %8s  %s"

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

static void print_row(const ptq_outcome *outcome, ptq_buffer *out)
{
    const ptq_figure none = {"-"};
    const ptq_report *report = outcome->report;

    if (!report) {
        ptq_text_line(out, ROW, outcome->error ? "ERROR" : "NOT RUN", "-", "-", "-", "-", "-", "-",
                      outcome->name);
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
        ptq_real_figure(100 * drop, 2, "%").text,
        report->cached ? "cached" : ptq_real_figure(report->seconds, 1, " s").text, outcome->name);
}

ptq_status ptq_outcomes_table(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                              ptq_error *err)
{
    ptq_text_line(out, ROW, "verdict", "size", "of float", "SQNR", "accuracy", "drop", "time",
                  "job");
    for (size_t i = 0; i < count; i++)
        print_row(&outcomes[i], out);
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
