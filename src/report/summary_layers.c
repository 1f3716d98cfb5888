#include "report/summary_layers.h"

#include "report/findings.h"
#include "report/text.h"

#include <math.h>
#include <string.h>

enum { TYPES_SHOWN = 20, GROUPS_SHOWN = 6, NAMES_SHOWN = 3 };

/* The layers that have one text in common. */
typedef struct group {
    const char *text;
    size_t count;
    const char *names[NAMES_SHOWN];
} group;

typedef struct grouping {
    group groups[TYPES_SHOWN];
    size_t count;
    size_t layers, others; /* with any text, and with one for which there was no room */
} grouping;

static const char *weights_of(const ptq_layer_report *layer)
{
    return layer->weights;
}

/* `text_of` gives NULL for a layer to leave out. */
static grouping group_layers(const ptq_report *report, size_t most,
                             const char *(*text_of)(const ptq_layer_report *))
{
    grouping all = {0};

    for (size_t i = 0; i < report->layers.count; i++) {
        const char *text = text_of(&report->layers.items[i]);
        size_t at = 0;

        if (!text)
            continue;
        all.layers++;
        while (at < all.count && strcmp(all.groups[at].text, text) != 0)
            at++;
        if (at == most) {
            all.others++;
            continue;
        }
        group *own = &all.groups[at];
        all.count = PTQ_MAX(all.count, at + 1);
        own->text = text;
        if (own->count < NAMES_SHOWN)
            own->names[own->count] = report->layers.items[i].name;
        own->count++;
    }
    return all;
}

static const char *input_of(const ptq_layer_report *layer)
{
    return layer->weights ? layer->input : NULL;
}

static const char *optional_rounding_of(const ptq_layer_report *layer)
{
    return layer->rounds_by_setting ? layer->input : NULL;
}

static const char *reason_of(const ptq_layer_report *layer)
{
    return layer->reason;
}

static void print_types(const char *title, const grouping *types, ptq_buffer *out)
{
    if (!types->count)
        return;
    ptq_buffer_printf(out, "%-13s", title);
    for (size_t i = 0; i < types->count; i++) {
        ptq_buffer_printf(out, "%s", i ? "; " : "");
        ptq_text_escape(out, types->groups[i].text);
        if (types->count > 1)
            ptq_buffer_printf(out, " (%zu layer%s)", types->groups[i].count,
                              ptq_plural(types->groups[i].count));
    }
    ptq_buffer_printf(out, "%s\n", types->others ? "; and others" : "");
}

void ptq_print_layer_types(const ptq_report *report, ptq_buffer *out)
{
    const grouping weights = group_layers(report, TYPES_SHOWN, weights_of);
    const grouping inputs = group_layers(report, GROUPS_SHOWN, input_of);

    print_types("Weights", &weights, out);
    print_types("Activations", &inputs, out);
    if (group_layers(report, GROUPS_SHOWN, optional_rounding_of).layers)
        ptq_text_line(out, "%13sthe runtime rounds them in blocks: see activations.rounding", "");
}

void ptq_print_worst_layers(const ptq_report *report, ptq_buffer *out)
{
    size_t worst[PTQ_WORST_LAYERS];
    const size_t count = ptq_report_worst_layers(report, worst, PTQ_COUNT(worst));

    if (count)
        ptq_buffer_printf(out, "\n%10s %10s  %s\n", "blame", "weights", "worst layers");
    for (size_t i = 0; i < count; i++) {
        const ptq_layer_report *layer = &report->layers.items[worst[i]];

        ptq_text_line(out, "%10s %10s  %s (%s)", ptq_percent_figure(layer->blame).text,
                      ptq_decibels_figure(layer->weights ? layer->weight_sqnr_db : NAN).text,
                      ptq_short_name(layer->name).text, layer->op);
    }
}

void ptq_print_float_layers(const ptq_report *report, ptq_buffer *out)
{
    const grouping reasons = group_layers(report, GROUPS_SHOWN, reason_of);

    if (!reasons.layers && !report->dry_run)
        return;
    ptq_buffer_printf(out, "\n%zu of %zu layers %s float%s\n", reasons.layers, report->layers.count,
                      report->dry_run ? "would stay" : "stayed", reasons.layers ? ":" : ".");
    for (const group *g = reasons.groups; g < reasons.groups + reasons.count; g++) {
        ptq_text_line(out, "  %s", g->text);
        for (size_t i = 0; i < PTQ_MIN(g->count, NAMES_SHOWN); i++) {
            ptq_buffer_printf(out, "%s", i ? ", " : "    ");
            ptq_text_escape(out, ptq_short_name(g->names[i]).text);
        }
        if (g->count > NAMES_SHOWN)
            ptq_buffer_printf(out, " and %zu more", g->count - NAMES_SHOWN);
        ptq_buffer_printf(out, "\n");
    }
    if (reasons.others)
        ptq_text_line(out, "  and %zu for other reasons, in the JSON report", reasons.others);
}
