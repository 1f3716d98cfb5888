#include "report/summary.h"

#include "report/findings.h"
#include "report/text.h"

#include <math.h>
#include <string.h>

enum { OUTPUTS_SHOWN = 12, REASONS_SHOWN = 6, NAMES_SHOWN = 3 };

static void blank_line(ptq_buffer *out)
{
    ptq_buffer_append(out, "\n", 1);
}

static void print_rounding(const ptq_report *report, ptq_buffer *out)
{
    size_t count = 0;

    for (size_t i = 0; i < report->layers.count; i++)
        count += report->layers.items[i].input &&
                 strcmp(report->layers.items[i].input, PTQ_ROUNDED_INPUT) == 0;
    if (count)
        ptq_text_line(out, "Activations  the runtime rounds them to int8 in %zu packed layer%s%s",
                      count, ptq_plural(count),
                      strcmp(report->target, "gguf") == 0 ? "" : " (activations.rounding)");
}

static void print_job(const ptq_report *report, ptq_buffer *out)
{
    const size_t calibrated = report->calibration_samples, checked = report->check_samples;

    ptq_text_line(out, "Model        %s", report->model);
    ptq_text_line(out, "Output       %s, for %s", report->output, report->target);
    if (report->cached)
        ptq_text_line(out, "Cache        the result is an earlier job's, restored");
    if (calibrated)
        ptq_text_line(out, "Calibration  %zu sample%s", calibrated, ptq_plural(calibrated));
    if (checked)
        ptq_text_line(out, "Check        %zu sample%s%s", checked, ptq_plural(checked),
                      report->checked_on_calibration ? " of the calibration data" : "");
    else if (!report->dry_run)
        ptq_text_line(out, "Check        unchecked: there are no samples to run");
    if (report->latency.isa)
        ptq_text_line(
            out, "Latency      %s in float, %s quantized, on one thread of ptq's own %s kernels",
            ptq_real_figure(report->latency.float_ms, 2, " ms").text,
            ptq_real_figure(report->latency.quantized_ms, 2, " ms").text, report->latency.isa);
}

static void print_outputs(const ptq_report *report, ptq_buffer *out)
{
    const size_t count = report->outputs.count;

    if (!count || report->dry_run)
        return;
    blank_line(out);
    ptq_text_line(out, "%10s %9s %10s %10s %16s  %s", "SQNR", "cosine", "max error", "agreement",
                  "95% interval", "output");
    for (size_t i = 0; i < PTQ_MIN(count, OUTPUTS_SHOWN); i++) {
        const ptq_output_report *output = &report->outputs.items[i];

        ptq_text_line(out, "%10s %9s %10.4g %10s %16s  %s",
                      ptq_decibels_figure(output->sqnr_db).text,
                      ptq_real_figure(output->cosine, 5, "").text, output->max_abs_error,
                      ptq_percent_figure(output->agreement).text,
                      ptq_interval_figure(output->agreement_interval).text, output->name);
    }
    if (count > OUTPUTS_SHOWN)
        ptq_text_line(out, "  and %zu more, in the JSON report", count - OUTPUTS_SHOWN);
    if (!isnan(report->accuracy.of_float))
        ptq_text_line(out, "With 95%% confidence, the drop in accuracy is %s.",
                      ptq_interval_figure(report->accuracy.drop_interval).text);
}

static void print_worst_layers(const ptq_report *report, ptq_buffer *out)
{
    const ptq_layer_report *worst[PTQ_WORST_LAYERS];
    const size_t count = ptq_report_worst_layers(report, worst);

    if (!count || report->dry_run)
        return;
    blank_line(out);
    ptq_text_line(out, "%10s %9s %10s  %s", "drop", "SQNR", "weights", "worst layers");
    for (size_t i = 0; i < count; i++)
        ptq_text_line(out, "%10s %9s %10s  %s (%s)", ptq_decibels_figure(worst[i]->drop_db).text,
                      ptq_decibels_figure(worst[i]->sqnr_db).text,
                      ptq_decibels_figure(worst[i]->weights ? worst[i]->weight_sqnr_db : NAN).text,
                      worst[i]->name, worst[i]->op);
}

static void print_steps(const ptq_report *report, ptq_buffer *out)
{
    if (!report->steps.count)
        return;
    blank_line(out);
    ptq_text_line(out, "%10s %9s %10s  %s", "gain", "SQNR", "",
                  "steps, on a typical held-back sample");
    for (size_t i = 0; i < report->steps.count; i++) {
        const ptq_step_report *step = &report->steps.items[i];

        ptq_text_line(out, "%10s %9s %10s  %s", ptq_decibels_figure(step->gain_db).text,
                      ptq_decibels_figure(step->sqnr_db).text, step->kept ? "kept" : "dropped",
                      step->name);
    }
}

static void print_found_rules(const ptq_report *report, ptq_buffer *out)
{
    if (!report->rules.count)
        return;
    blank_line(out);
    ptq_text_line(
        out,
        "The search raised %zu layer%s. To get this model without it, end the job's rules with:",
        report->rules.count, ptq_plural(report->rules.count));
    ptq_text_line(out, "rules:");
    for (size_t i = 0; i < report->rules.count; i++)
        ptq_rule_describe(&report->rules.items[i], out);
}

static bool has_reason(const ptq_layer_report *layer, const char *reason)
{
    return layer->reason && strcmp(layer->reason, reason) == 0;
}

/* Gives the number of layers that have it. */
static size_t print_reason(const ptq_report *report, const char *reason, ptq_buffer *out)
{
    size_t count = 0;

    ptq_text_line(out, "  %s", reason);
    ptq_buffer_printf(out, "    ");
    for (size_t i = 0; i < report->layers.count; i++)
        if (has_reason(&report->layers.items[i], reason) && count++ < NAMES_SHOWN) {
            ptq_buffer_printf(out, "%s", count > 1 ? ", " : "");
            ptq_text_escape(out, report->layers.items[i].name);
        }
    if (count > NAMES_SHOWN)
        ptq_buffer_printf(out, " and %zu more", count - NAMES_SHOWN);
    blank_line(out);
    return count;
}

static void print_float_layers(const ptq_report *report, ptq_buffer *out)
{
    const char *shown[REASONS_SHOWN];
    size_t left = 0, reasons = 0;

    for (size_t i = 0; i < report->layers.count; i++)
        left += report->layers.items[i].reason != NULL;
    if (!report->layers.count)
        return;
    blank_line(out);
    ptq_text_line(out, "%zu of %zu layers %s float%s", left, report->layers.count,
                  report->dry_run ? "would stay" : "stayed", left ? ":" : ".");
    for (size_t i = 0; i < report->layers.count && reasons < REASONS_SHOWN; i++) {
        const ptq_layer_report *layer = &report->layers.items[i];
        size_t seen = 0;

        while (seen < reasons && !has_reason(layer, shown[seen]))
            seen++;
        if (layer->reason && seen == reasons) {
            shown[reasons++] = layer->reason;
            left -= print_reason(report, layer->reason, out);
        }
    }
    if (left)
        ptq_text_line(out, "  and %zu for other reasons, in the JSON report", left);
}

static void print_requirements(const ptq_report *report, ptq_buffer *out)
{
    if (!report->requirements.count || report->dry_run)
        return;
    blank_line(out);
    for (size_t i = 0; i < report->requirements.count; i++) {
        ptq_buffer_printf(out, "%-8s", report->requirements.items[i].met ? "met" : "MISSED");
        ptq_requirement_describe(&report->requirements.items[i], out);
        blank_line(out);
    }
}

static void print_warnings(const ptq_report *report, ptq_buffer *out)
{
    static const char rule[] =
        "!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!";
    const ptq_warning *warnings = report->warnings.items;

    if (report->warnings.count)
        blank_line(out);
    for (size_t i = 0; i < report->warnings.count; i++)
        if (!warnings[i].prominent)
            ptq_text_line(out, "warning: %s", warnings[i].text);
    for (size_t i = 0; i < report->warnings.count; i++)
        if (warnings[i].prominent) {
            ptq_text_line(out, "%s", rule);
            ptq_text_line(out, "WARNING: %s", warnings[i].text);
            ptq_text_line(out, "%s", rule);
        }
}

static void append_size(const ptq_report *report, ptq_buffer *out)
{
    ptq_buffer_printf(out, "%s", ptq_bytes_figure(report->size.float_bytes).text);
    if (report->size.quantized_bytes)
        ptq_buffer_printf(out, " -> %s", ptq_bytes_figure(report->size.quantized_bytes).text);
}

static void append_accuracy(const ptq_report *report, ptq_buffer *out)
{
    ptq_buffer_printf(out, "%s -> %s", ptq_percent_figure(report->accuracy.of_float).text,
                      ptq_percent_figure(report->accuracy.of_quantized).text);
}

static void print_ending(const ptq_report *report, ptq_buffer *out)
{
    blank_line(out);
    if (report->dry_run) {
        ptq_text_line(out, "%s: nothing was written", ptq_report_verdict(report));
        return;
    }
    ptq_text_line(out, "%s in %.1f s%s", ptq_report_verdict(report), report->seconds,
                  report->passed ? "" : ": a requirement was not met");
    ptq_buffer_printf(out, "Size         ");
    append_size(report, out);
    if (report->size.quantized_bytes)
        ptq_buffer_printf(out, ", %.0f%% of the float model",
                          100.0 * (double)report->size.quantized_bytes /
                              (double)PTQ_MAX(report->size.float_bytes, 1));
    if (report->size.bits_per_weight > 0)
        ptq_buffer_printf(out, ", %.2f bits per weight", report->size.bits_per_weight);
    blank_line(out);
    if (!isnan(report->accuracy.of_float)) {
        ptq_buffer_printf(out, "Accuracy     ");
        append_accuracy(report, out);
        blank_line(out);
    } else if (report->tokens.count) {
        ptq_text_line(out, "Perplexity   %s -> %s, KL divergence %s",
                      ptq_real_figure(report->tokens.float_perplexity, 2, "").text,
                      ptq_real_figure(report->tokens.quantized_perplexity, 2, "").text,
                      ptq_real_figure(report->tokens.kl_divergence, 4, "").text);
    } else if (report->check_samples) {
        ptq_text_line(out, "Accuracy     needs check.labels; the lowest SQNR is %s",
                      ptq_decibels_figure(ptq_report_lowest_sqnr(report)).text);
    }
}

ptq_status ptq_report_summary(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    print_job(report, out);
    print_rounding(report, out);
    print_outputs(report, out);
    print_steps(report, out);
    print_worst_layers(report, out);
    print_float_layers(report, out);
    print_found_rules(report, out);
    print_requirements(report, out);
    print_warnings(report, out);
    print_ending(report, out);
    return ptq_buffer_check(out, err);
}

ptq_status ptq_report_line(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    ptq_buffer_printf(out, "%s, ", ptq_report_verdict(report));
    ptq_text_escape(out, report->output);
    ptq_buffer_printf(out, ", ");
    append_size(report, out);
    if (!isnan(ptq_report_lowest_sqnr(report)))
        ptq_buffer_printf(out, ", SQNR %s",
                          ptq_decibels_figure(ptq_report_lowest_sqnr(report)).text);
    if (!isnan(report->accuracy.of_float)) {
        ptq_buffer_printf(out, ", accuracy ");
        append_accuracy(report, out);
    }
    for (size_t i = 0; i < report->requirements.count && !report->passed; i++)
        if (!report->requirements.items[i].met) {
            ptq_buffer_printf(out, "; ");
            ptq_requirement_describe(&report->requirements.items[i], out);
        }
    blank_line(out);
    return ptq_buffer_check(out, err);
}
