#include "report/findings.h"

#include "report/text.h"

#include <math.h>

const char *ptq_report_verdict(const ptq_report *report)
{
    if (!report->passed)
        return "MISSED";
    if (report->dry_run)
        return "DRY RUN";
    if (!report->check_samples)
        return "UNCHECKED";
    return report->requirements.count ? "PASSED" : "DONE";
}

double ptq_report_lowest_sqnr(const ptq_report *report)
{
    const ptq_output_report *lowest = ptq_report_lowest(report, PTQ_OF_SQNR);

    return lowest ? lowest->figures.of[PTQ_OF_SQNR].value : NAN;
}

const ptq_output_report *ptq_report_lowest(const ptq_report *report, ptq_output_figure figure)
{
    const double widest_share = 0.5;
    const ptq_output_report *least = NULL;

    for (size_t i = 0; i < report->outputs.count; i++) {
        const ptq_output_report *output = &report->outputs.items[i];
        const ptq_estimate *own = &output->figures.of[figure];
        const bool is_vague = ptq_figure_names[figure].unit == PTQ_IN_SHARE &&
                              own->interval.high - own->interval.low >= widest_share;

        if (!output->is_state && !isnan(own->value) && !is_vague &&
            (!least || own->value < least->figures.of[figure].value))
            least = output;
    }
    return least;
}

void ptq_output_describe(const ptq_output_report *output, ptq_buffer *out)
{
    static const struct {
        ptq_output_figure figure;
        const char *label;
    } shown[] = {{PTQ_OF_TOP5_AGREEMENT, "top-5"},
                 {PTQ_OF_IOU, "IoU"},
                 {PTQ_OF_BOX_IOU, "box IoU"},
                 {PTQ_OF_POOLED_COSINE, "pooled cosine"},
                 {PTQ_OF_NEIGHBOURS_KEPT, "neighbours kept"},
                 {PTQ_OF_SI_SDR, "SI-SDR"},
                 {PTQ_OF_LOW_SQNR, "19 samples in 20 reach"}};
    const ptq_estimate *of = output->figures.of;
    const char *separator = "";

    if (!isnan(of[PTQ_OF_DECISIONS_KEPT].value)) {
        ptq_buffer_printf(out, "of %.0f clear decisions, %.0f lost and %.0f new",
                          of[PTQ_OF_CLEAR_DECISIONS].value, of[PTQ_OF_DECISIONS_LOST].value,
                          of[PTQ_OF_DECISIONS_NEW].value);
        separator = "; ";
    }
    if (!isnan(of[PTQ_OF_DETECTIONS_KEPT].value)) {
        ptq_buffer_printf(out, "%sof %.0f clear detections, %.0f lost and %.0f new", separator,
                          of[PTQ_OF_CLEAR_DETECTIONS].value, of[PTQ_OF_DETECTIONS_LOST].value,
                          of[PTQ_OF_DETECTIONS_NEW].value);
        separator = "; ";
    }
    for (size_t i = 0; i < PTQ_COUNT(shown); i++) {
        const double value = of[shown[i].figure].value;

        if (isnan(value))
            continue;
        ptq_buffer_printf(out, "%s%s %s", separator, shown[i].label,
                          ptq_figure_names[shown[i].figure].unit == PTQ_IN_DECIBELS
                              ? ptq_decibels_figure(value).text
                              : ptq_percent_figure(value).text);
        separator = "; ";
    }
}

void ptq_user_metric_describe(const ptq_user_metric_report *metric, const char *title,
                              ptq_buffer *out)
{
    if (metric->better)
        ptq_text_line(out, "%s%g in float, %g quantized; the drop is %g, where %s is better", title,
                      metric->of_float, metric->of_quantized, metric->drop, metric->better);
}

bool ptq_report_is_doubtful(const ptq_report *report)
{
    for (size_t i = 0; i < report->warnings.count; i++)
        if (report->warnings.items[i].prominent)
            return true;
    return false;
}

static double blame_of(const ptq_layer_report *layer)
{
    return layer->blame >= 0.005 ? layer->blame : NAN;
}

static double loss_in_weights(const ptq_layer_report *layer)
{
    return layer->weights ? -layer->weight_sqnr_db : NAN;
}

size_t ptq_report_worst_layers(const ptq_report *report, size_t *worst, size_t most)
{
    double (*score)(const ptq_layer_report *) = report->check_samples ? blame_of : loss_in_weights;
    size_t count = 0;

    for (size_t i = 0; i < report->layers.count; i++) {
        const ptq_layer_report *layer = &report->layers.items[i];
        size_t at = count;

        if (!isfinite(score(layer)))
            continue;
        for (; at > 0 && score(&report->layers.items[worst[at - 1]]) < score(layer); at--)
            if (at < most)
                worst[at] = worst[at - 1];
        if (at < most)
            worst[at] = i;
        count = PTQ_MIN(count + 1, most);
    }
    return count;
}

void ptq_requirement_describe(const ptq_requirement_report *requirement, ptq_buffer *out)
{
    const int digits = requirement->measured < 1e5 ? 6 : 15; /* sizes in full */

    ptq_buffer_printf(out, "%s is %.*g", requirement->key, digits, requirement->measured);
    if (requirement->output) {
        ptq_buffer_printf(out, " at ");
        ptq_text_escape(out, ptq_short_name(requirement->output).text);
    }
    ptq_buffer_printf(out, " (required: %s%.*g)", requirement->is_ceiling ? "at most " : "", digits,
                      requirement->required);
}

/* In double quotes, YAML reads the terminal's escapes back as the characters that they stand for.
 */
static void append_yaml_text(const char *text, ptq_buffer *out)
{
    ptq_buffer quoted = {0};

    ptq_buffer_append(&quoted, "\"", 1);
    for (; *text; text++)
        ptq_buffer_printf(&quoted, "%s%c", *text == '"' || *text == '\\' ? "\\" : "", *text);
    ptq_buffer_append(&quoted, "\"", 1);
    out->failed |= quoted.failed;
    ptq_text_escape(out, quoted.failed ? "" : quoted.data);
    ptq_buffer_free(&quoted);
}

void ptq_rule_describe(const ptq_rule_report *rule, ptq_buffer *out)
{
    ptq_buffer_printf(out, "  - {match: {name: ");
    append_yaml_text(rule->name, out);
    ptq_buffer_printf(out, ", op: ");
    ptq_text_escape(out, rule->op);
    ptq_buffer_printf(out, "}, weights: {type: %s", rule->weights);
    if (rule->one_scale)
        ptq_buffer_printf(out, ", granularity: tensor");
    if (rule->block)
        ptq_buffer_printf(out, ", granularity: block, block_size: %zu", (size_t)rule->block);
    ptq_text_line(out, "}, activations: {type: %s%s%s}}", rule->activations,
                  rule->rounding ? ", rounding: " : "", rule->rounding ? rule->rounding : "");
}
