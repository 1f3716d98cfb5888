#include "report/summary.h"

#include "report/findings.h"
#include "report/summary_layers.h"
#include "report/text.h"

#include <inttypes.h>
#include <math.h>

enum { OUTPUTS_SHOWN = 12 };

static void blank_line(ptq_buffer *out)
{
    ptq_buffer_append(out, "\n", 1);
}

static void print_interface(const ptq_report *report, ptq_buffer *out)
{
    for (size_t i = 0; i < PTQ_MIN(report->ports.count, OUTPUTS_SHOWN); i++) {
        const ptq_port_report *port = &report->ports.items[i];

        ptq_text_line(out, "%-13s%s %s: %s, scale %.9g, zero point %" PRId64, i ? "" : "Interface",
                      port->is_input ? "input" : "output", ptq_short_name(port->name).text,
                      port->type, port->scale, port->zero_point);
    }
    if (report->ports.count > OUTPUTS_SHOWN)
        ptq_text_line(out, "%13sand %zu more, in the JSON report", "",
                      report->ports.count - OUTPUTS_SHOWN);
}

static void print_detector(const ptq_report *report, ptq_buffer *out)
{
    const ptq_detector_report *detector = &report->detector;

    if (!detector->units)
        return;
    ptq_text_line(out, "Detector     units: %s, threshold: %g, nms_iou: %g", detector->units,
                  detector->threshold, detector->nms_iou);
    for (size_t i = 0; i < report->outputs.count; i++)
        if (report->outputs.items[i].columns)
            ptq_text_line(out, "%13scolumns of %s: %s", "",
                          ptq_short_name(report->outputs.items[i].name).text,
                          report->outputs.items[i].columns);
}

static void print_job(const ptq_report *report, ptq_buffer *out)
{
    const size_t calibrated = report->calibration_samples, checked = report->check_samples;

    ptq_text_line(out, "Model        %s", report->model);
    ptq_text_line(out, "Output       %s, for %s", report->output, report->target);
    if (report->c_array)
        ptq_text_line(out, "C array      %s", report->c_array);
    if (report->runtime.package)
        ptq_text_line(out, "Needs        %s %s or later%s", report->runtime.package,
                      report->runtime.version,
                      report->runtime.needs_xnnpack ? ", with XNNPACK" : "");
    if (report->speed.cpu)
        ptq_text_line(out, "Speed        about %.*f times as fast as float on %s, by estimate",
                      report->speed.times_faster < 0.95 ? 2 : 1, report->speed.times_faster,
                      report->speed.cpu);
    if (report->cached)
        ptq_text_line(out, "Cache        the result is an earlier job's, restored");
    if (calibrated)
        ptq_text_line(out, "Calibration  %zu sample%s%s", calibrated, ptq_plural(calibrated),
                      report->calibration_generated ? " that the model wrote itself" : "");
    if (checked)
        ptq_text_line(out, "Check        %zu sample%s%s", checked, ptq_plural(checked),
                      report->checked_on_calibration ? " of the calibration data" : "");
    else if (!report->dry_run)
        ptq_text_line(out, "Check        unchecked: there are no samples to run");
    ptq_print_layer_types(report, out);
    print_interface(report, out);
    print_detector(report, out);
}

static void print_output(const ptq_output_report *output, bool verbose, ptq_buffer *out)
{
    const ptq_estimate *of = output->figures.of;
    ptq_buffer own = {0};

    ptq_buffer_printf(out, "%10s %10s", ptq_decibels_figure(of[PTQ_OF_SQNR].value).text,
                      ptq_percent_figure(of[PTQ_OF_AGREEMENT].value).text);
    if (verbose)
        ptq_buffer_printf(out, " %16s %9s %10s",
                          ptq_interval_figure(of[PTQ_OF_AGREEMENT].interval).text,
                          ptq_real_figure(of[PTQ_OF_COSINE].value, 5, "").text,
                          ptq_real_figure(of[PTQ_OF_MAX_ABS_ERROR].value, 4, "").text);
    ptq_text_line(out, "  %-10s %s", output->kind, ptq_short_name(output->name).text);
    ptq_output_describe(output, &own);
    out->failed |= own.failed;
    if (own.size && !own.failed)
        ptq_text_line(out, "%23s%s", "", own.data);
    ptq_buffer_free(&own);
    for (size_t i = 0; verbose && i < output->worst_samples.count; i++)
        ptq_text_line(out, "%23s%-6s %s, %s", "",
                      i ? "" : "worst:", output->worst_samples.items[i].name,
                      ptq_decibels_figure(output->worst_samples.items[i].sqnr_db).text);
}

static void print_outputs(const ptq_report *report, bool verbose, ptq_buffer *out)
{
    const size_t count = report->outputs.count, shown = verbose ? count : OUTPUTS_SHOWN;

    if (!count || report->dry_run)
        return;
    ptq_buffer_printf(out, "\n%10s %10s", "SQNR", "agreement");
    if (verbose)
        ptq_buffer_printf(out, " %16s %9s %10s", "95% interval", "cosine", "max error");
    ptq_buffer_printf(out, "  %-10s %s\n", "kind", "output");
    for (size_t i = 0; i < PTQ_MIN(count, shown); i++)
        print_output(&report->outputs.items[i], verbose, out);
    if (count > shown)
        ptq_text_line(out, "  and %zu more, with --verbose", count - shown);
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

static void print_details(const ptq_report *report, ptq_buffer *out)
{
    print_steps(report, out);
    if (report->notes.count || report->latency.isa)
        blank_line(out);
    for (size_t i = 0; i < report->notes.count; i++)
        ptq_text_line(out, "note: %s", report->notes.items[i].text);
    if (report->latency.isa)
        ptq_text_line(out,
                      "note: the check took %s a sample in float and %s quantized, on ptq's own %s "
                      "kernels; that says nothing of the speed in %s",
                      ptq_real_figure(report->latency.float_ms, 2, " ms").text,
                      ptq_real_figure(report->latency.quantized_ms, 2, " ms").text,
                      report->latency.isa, report->target);
}

static void print_found_rules(const ptq_report *report, bool verbose, ptq_buffer *out)
{
    enum { MOST_SHOWN = 12 };
    const size_t count = report->rules.count;

    if (!count)
        return;
    blank_line(out);
    if (!report->searched && count > MOST_SHOWN && !verbose) {
        ptq_text_line(out, "The choice of precision takes %zu rules, which --verbose prints",
                      count);
        return;
    }
    if (!report->searched)
        ptq_text_line(out,
                      "The choice of precision takes %zu rule%s. To get this model without it, "
                      "set weights.type: int8 and end the job's rules with:",
                      count, ptq_plural(count));
    else
        ptq_text_line(
            out,
            "The search added %zu rule%s. To get this model without it, end the job's rules with:",
            count, ptq_plural(count));
    ptq_text_line(out, "rules:");
    for (size_t i = 0; i < count; i++)
        ptq_rule_describe(&report->rules.items[i], out);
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

/* False where neither model detects anything. */
static bool print_detections(const ptq_report *report, ptq_buffer *out)
{
    for (size_t i = 0; i < report->outputs.count; i++) {
        const ptq_estimate *kept = &report->outputs.items[i].figures.of[PTQ_OF_DETECTIONS_KEPT];

        if (isnan(kept->value))
            continue;
        ptq_text_line(out, "Detections   %s kept, less the new ones; %s, with 95%% confidence",
                      ptq_percent_figure(kept->value).text,
                      ptq_interval_figure(kept->interval).text);
        return true;
    }
    return false;
}

/* By the best measure that the job has. */
static void print_loss(const ptq_report *report, ptq_buffer *out)
{
    const ptq_output_report *deciding = ptq_report_lowest(report, PTQ_OF_AGREEMENT);
    const double lowest_db = ptq_report_lowest_sqnr(report);

    if (report->detector.units && print_detections(report, out) && !report->map.objects)
        return;
    if (report->map.objects)
        ptq_text_line(out, "mAP at 0.5   %s -> %s",
                      ptq_percent_figure(report->map.of_float_at_half).text,
                      ptq_percent_figure(report->map.of_quantized_at_half).text);
    if (!isnan(report->accuracy.of_float)) {
        ptq_buffer_printf(out, "%-13s", report->map.objects ? "mAP" : "Accuracy");
        append_accuracy(report, out);
        ptq_text_line(out, "; the drop is %s, with 95%% confidence",
                      ptq_interval_figure(report->accuracy.drop_interval).text);
    } else if (report->tokens.count) {
        ptq_text_line(out, "Perplexity   %s -> %s, KL divergence %s",
                      ptq_real_figure(report->tokens.float_perplexity, 2, "").text,
                      ptq_real_figure(report->tokens.quantized_perplexity, 2, "").text,
                      ptq_real_figure(report->tokens.kl_divergence, 4, "").text);
    } else if (deciding || !isnan(lowest_db)) {
        ptq_buffer_printf(out, "Lost         ");
        if (deciding)
            ptq_buffer_printf(
                out, "%s of the decisions changed%s",
                ptq_percent_figure(1 - deciding->figures.of[PTQ_OF_AGREEMENT].value).text,
                isnan(lowest_db) ? "" : "; ");
        if (!isnan(lowest_db))
            ptq_buffer_printf(out, "the error is %s of the values (%s)",
                              ptq_percent_figure(pow(10, -lowest_db / 20)).text,
                              ptq_decibels_figure(lowest_db).text);
        ptq_buffer_printf(out, "%s\n", report->outputs.count > 1 ? ", at worst" : "");
    }
}

static void print_footprint(const ptq_footprint_report *footprint, ptq_buffer *out)
{
    if (!footprint->flash_bytes)
        return;
    ptq_buffer_printf(out, "Memory       %" PRIu64 " bytes of flash, and ", footprint->flash_bytes);
    if (footprint->arena_bytes)
        ptq_buffer_printf(out, "an arena of %" PRIu64 " bytes", footprint->arena_bytes);
    else
        ptq_buffer_printf(out, "an arena of unknown size");
    if (footprint->compiler)
        ptq_buffer_printf(out, ", before %s, which gives its own figures", footprint->compiler);
    blank_line(out);
}

static void print_size(const ptq_report *report, ptq_buffer *out)
{
    ptq_buffer_printf(out, "Size         ");
    append_size(report, out);
    if (report->size.quantized_bytes)
        ptq_buffer_printf(out, ", %.0f%% of the float model",
                          100.0 * (double)report->size.quantized_bytes /
                              (double)PTQ_MAX(report->size.float_bytes, 1));
    if (report->size.bits_per_weight > 0)
        ptq_buffer_printf(out, ", %.2f bits per weight", report->size.bits_per_weight);
    blank_line(out);
    print_footprint(&report->footprint, out);
}

static void print_ending(const ptq_report *report, ptq_buffer *out)
{
    blank_line(out);
    if (report->dry_run) {
        print_size(report, out);
        ptq_text_line(out, "%s: nothing was written", ptq_report_verdict(report));
        return;
    }
    ptq_text_line(out, "%s in %.1f s%s", ptq_report_verdict(report), report->seconds,
                  report->passed ? "" : ": a requirement was not met");
    print_size(report, out);
    print_loss(report, out);
    ptq_user_metric_describe(&report->metric, "Metric       ", out);
    if (report->next_step)
        ptq_text_line(out, "Next         %s", report->next_step);
}

static ptq_status summarize(const ptq_report *report, bool verbose, ptq_buffer *out, ptq_error *err)
{
    print_job(report, out);
    print_outputs(report, verbose, out);
    if (verbose)
        print_details(report, out);
    if (verbose || report->study.blame_samples)
        ptq_print_worst_layers(report, out);
    ptq_print_float_layers(report, out);
    print_found_rules(report, verbose, out);
    print_requirements(report, out);
    print_warnings(report, out);
    print_ending(report, out);
    return ptq_buffer_check(out, err);
}

ptq_status ptq_report_summary(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    return summarize(report, false, out, err);
}

ptq_status ptq_report_verbose_summary(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    return summarize(report, true, out, err);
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
        ptq_buffer_printf(out, ", %s ", report->map.objects ? "mAP" : "accuracy");
        append_accuracy(report, out);
    }
    if (report->metric.better)
        ptq_buffer_printf(out, ", metric %g -> %g", report->metric.of_float,
                          report->metric.of_quantized);
    for (size_t i = 0; i < report->requirements.count && !report->passed; i++)
        if (!report->requirements.items[i].met) {
            ptq_buffer_printf(out, "; ");
            ptq_requirement_describe(&report->requirements.items[i], out);
        }
    blank_line(out);
    return ptq_buffer_check(out, err);
}
