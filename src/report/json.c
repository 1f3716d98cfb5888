#include "report/json.h"

#include "base/json.h"

#include <math.h>

enum { HIDDEN, JSON = PTQ_IN_JSON, PAGE = PTQ_IN_PAGE };

static json_t *schema_version(const void *report)
{
    (void)report;
    return json_integer(PTQ_REPORT_SCHEMA_VERSION);
}

/* Holds the place that ptq_failure_json fills. */
static json_t *no_error(const void *report)
{
    (void)report;
    return json_null();
}

static json_t *check_data(const void *record)
{
    const ptq_report *report = record;
    const char *data = report->checked_on_calibration ? "calibration" : "check";

    return json_string(report->check_samples ? data : "unchecked");
}

static json_t *measured(const void *record)
{
    const ptq_requirement_report *requirement = record;

    return (requirement->is_ceiling ? ptq_json_real : ptq_json_decibels)(requirement->measured);
}

static json_t *rule_weights(const void *record)
{
    const ptq_rule_report *rule = record;

    if (rule->one_scale)
        return json_pack("{ssss}", "type", rule->weights, "granularity", "tensor");
    if (!rule->block)
        return json_pack("{ss}", "type", rule->weights);
    return json_pack("{sssssI}", "type", rule->weights, "granularity", "block", "block_size",
                     (json_int_t)rule->block);
}

static json_t *rule_activations(const void *record)
{
    const ptq_rule_report *rule = record;

    return json_pack("{ssss*}", "type", rule->activations, "rounding", rule->rounding);
}

static json_t *arena_bytes(const void *record)
{
    const ptq_footprint_report *footprint = record;

    return footprint->arena_bytes ? json_integer((json_int_t)footprint->arena_bytes) : json_null();
}

static json_t *role(const void *port)
{
    return json_string(((const ptq_port_report *)port)->is_input ? "input" : "output");
}

static const ptq_field_row sample[] = {
    {"name", JSON | PAGE, PTQ_MEMBER(ptq_sample_report, name), .movable = true},
    {"sqnr_db", JSON | PAGE, PTQ_MEMBER(ptq_sample_report, sqnr_db), .decibels = true},
    {"wrong_decisions", JSON | PAGE, PTQ_MEMBER(ptq_sample_report, wrong_decisions)},
    {0},
};

#define FIGURE_ROWS(constant, name, unit, ...)                                        \
    {#name, JSON, PTQ_MEMBER(ptq_output_report, figures.of[PTQ_OF_##constant].value), \
     .decibels = PTQ_IN_##unit == PTQ_IN_DECIBELS},                                   \
        {#name "_interval", PTQ_OF_##constant < PTQ_REQUIRABLE_COUNT ? JSON : HIDDEN, \
         PTQ_MEMBER(ptq_output_report, figures.of[PTQ_OF_##constant].interval)},

static const ptq_field_row output[] = {
    {"name", JSON, PTQ_MEMBER(ptq_output_report, name)},
    {"kind", JSON, PTQ_MEMBER(ptq_output_report, kind)},
    {"columns", JSON, PTQ_MEMBER(ptq_output_report, columns)},
    PTQ_FIGURES(FIGURE_ROWS) /* two for each */
    {"worst_samples", JSON, PTQ_ITEMS(ptq_output_report, worst_samples, sample)},
    {"decides_alike", HIDDEN, PTQ_MEMBER(ptq_output_report, figures.decides_alike)},
    {"is_state", HIDDEN, PTQ_MEMBER(ptq_output_report, is_state)},
    {0},
};

static const ptq_field_row accuracy[] = {
    {"float", JSON, PTQ_MEMBER(ptq_accuracy_report, of_float)},
    {"quantized", JSON, PTQ_MEMBER(ptq_accuracy_report, of_quantized)},
    {"float_interval", JSON, PTQ_MEMBER(ptq_accuracy_report, float_interval)},
    {"quantized_interval", JSON, PTQ_MEMBER(ptq_accuracy_report, quantized_interval)},
    {"drop_interval", JSON, PTQ_MEMBER(ptq_accuracy_report, drop_interval)},
    {0},
};

static const ptq_field_row layer[] = {
    {"name", JSON, PTQ_MEMBER(ptq_layer_report, name)},
    {"op", JSON, PTQ_MEMBER(ptq_layer_report, op)},
    {"weights", JSON, PTQ_MEMBER(ptq_layer_report, weights)},
    {"input", JSON, PTQ_MEMBER(ptq_layer_report, input)},
    {"output", JSON, PTQ_MEMBER(ptq_layer_report, output)},
    {"weight_count", JSON, PTQ_MEMBER(ptq_layer_report, weight_count)},
    {"weight_sqnr_db", JSON, PTQ_MEMBER(ptq_layer_report, weight_sqnr_db), .decibels = true},
    {"sqnr_db", JSON, PTQ_MEMBER(ptq_layer_report, sqnr_db), .decibels = true},
    {"drop_db", JSON, PTQ_MEMBER(ptq_layer_report, drop_db)},
    {"blame", JSON, PTQ_MEMBER(ptq_layer_report, blame)},
    {"reason", JSON, PTQ_MEMBER(ptq_layer_report, reason)},
    {"bytes", PAGE, PTQ_MEMBER(ptq_layer_report, weight_bytes)},
    {"rounds_by_setting", HIDDEN, PTQ_MEMBER(ptq_layer_report, rounds_by_setting)},
    {0},
};

static const ptq_field_row requirement[] = {
    {"key", JSON, PTQ_MEMBER(ptq_requirement_report, key)},
    {"output", JSON, PTQ_MEMBER(ptq_requirement_report, output)},
    {"required", JSON, PTQ_MEMBER(ptq_requirement_report, required)},
    {"measured", JSON, .compute = measured},
    {"measured", HIDDEN, PTQ_MEMBER(ptq_requirement_report, measured)},
    {"interval", JSON, PTQ_MEMBER(ptq_requirement_report, interval)},
    {"met", JSON, PTQ_MEMBER(ptq_requirement_report, met)},
    {"decided", JSON, PTQ_MEMBER(ptq_requirement_report, decided)},
    {"is_ceiling", HIDDEN, PTQ_MEMBER(ptq_requirement_report, is_ceiling)},
    {"is_of_size", HIDDEN, PTQ_MEMBER(ptq_requirement_report, is_of_size)},
    {0},
};

static const ptq_field_row step[] = {
    {"name", JSON, PTQ_MEMBER(ptq_step_report, name)},
    {"sqnr_db", JSON, PTQ_MEMBER(ptq_step_report, sqnr_db), .decibels = true},
    {"gain_db", JSON, PTQ_MEMBER(ptq_step_report, gain_db)},
    {"kept", JSON, PTQ_MEMBER(ptq_step_report, kept)},
    {0},
};

static const ptq_field_row mix[] = {
    {"bytes", JSON, PTQ_MEMBER(ptq_mix_report, bytes)},
    {"sqnr_db", JSON, PTQ_MEMBER(ptq_mix_report, sqnr_db), .decibels = true},
    {"decisions_kept", JSON, PTQ_MEMBER(ptq_mix_report, decisions_kept)},
    {"margin_db", JSON, PTQ_MEMBER(ptq_mix_report, margin_db)},
    {"chosen", JSON, PTQ_MEMBER(ptq_mix_report, chosen)},
    {"predicted", JSON, PTQ_MEMBER(ptq_mix_report, predicted)},
    {0},
};

/* As a config spells it. */
static const ptq_field_row rule[] = {
    {"match", JSON,
     PTQ_GROUP({"name", JSON, PTQ_MEMBER(ptq_rule_report, name)},
               {"op", JSON, PTQ_MEMBER(ptq_rule_report, op)})},
    {"weights", JSON, .compute = rule_weights},
    {"weights", HIDDEN, PTQ_MEMBER(ptq_rule_report, weights)},
    {"block", HIDDEN, PTQ_MEMBER(ptq_rule_report, block)},
    {"one_scale", HIDDEN, PTQ_MEMBER(ptq_rule_report, one_scale)},
    {"activations", JSON, .compute = rule_activations},
    {"activations", HIDDEN, PTQ_MEMBER(ptq_rule_report, activations)},
    {"rounding", HIDDEN, PTQ_MEMBER(ptq_rule_report, rounding)},
    {0},
};

static const ptq_field_row port[] = {
    {"name", JSON, PTQ_MEMBER(ptq_port_report, name)},
    {"role", JSON, .compute = role},
    {"type", JSON, PTQ_MEMBER(ptq_port_report, type)},
    {"scale", JSON, PTQ_MEMBER(ptq_port_report, scale)},
    {"zero_point", JSON, PTQ_MEMBER(ptq_port_report, zero_point)},
    {"is_input", HIDDEN, PTQ_MEMBER(ptq_port_report, is_input)},
    {0},
};

static const ptq_field_row warning[] = {
    {"text", JSON, PTQ_MEMBER(ptq_warning, text)},
    {"prominent", HIDDEN, PTQ_MEMBER(ptq_warning, prominent)},
    {0},
};

static const ptq_field_row note[] = {{"text", JSON, PTQ_MEMBER(ptq_note, text)}, {0}};

static const ptq_field_row spread[] = {
    {"count", PAGE, PTQ_MEMBER(ptq_spread, count)},
    {"low", PAGE, PTQ_MEMBER(ptq_spread, low)},
    {"high", PAGE, PTQ_MEMBER(ptq_spread, high)},
    {"step", HIDDEN, PTQ_MEMBER(ptq_spread, step)},
    {"min", PAGE, PTQ_MEMBER(ptq_spread, min)},
    {"max", PAGE, PTQ_MEMBER(ptq_spread, max)},
    {"clipped", PAGE, PTQ_MEMBER(ptq_spread, clipped)},
    {"bins", PAGE, PTQ_MEMBER(ptq_spread, bins)},
    {0},
};

static const ptq_field_row layer_study[] = {
    {"own_db", PAGE, PTQ_MEMBER(ptq_layer_study, own_db), .decibels = true},
    {"alone_db", PAGE, PTQ_MEMBER(ptq_layer_study, alone_db), .decibels = true},
    {"estimated", PAGE, PTQ_MEMBER(ptq_layer_study, estimated)},
    {"saturates", PAGE, PTQ_MEMBER(ptq_layer_study, saturates)},
    {"input_spread", PAGE, PTQ_OBJECT(ptq_layer_study, input, spread), .optional = true},
    {"output_spread", PAGE, PTQ_OBJECT(ptq_layer_study, output, spread), .optional = true},
    {0},
};

static const ptq_field_row drawn_box[] = {
    {"left", PAGE, PTQ_MEMBER(ptq_drawn_box, box.left)},
    {"top", PAGE, PTQ_MEMBER(ptq_drawn_box, box.top)},
    {"right", PAGE, PTQ_MEMBER(ptq_drawn_box, box.right)},
    {"bottom", PAGE, PTQ_MEMBER(ptq_drawn_box, box.bottom)},
    {"score", PAGE, PTQ_MEMBER(ptq_drawn_box, score)},
    {"is_float", PAGE, PTQ_MEMBER(ptq_drawn_box, is_float)},
    {"has_partner", PAGE, PTQ_MEMBER(ptq_drawn_box, has_partner)},
    {"class", PAGE, PTQ_MEMBER(ptq_drawn_box, category)},
    {0},
};

static const ptq_field_row picture[] = {
    {"name", PAGE, PTQ_MEMBER(ptq_picture, name)},
    {"jpeg", PAGE, PTQ_MEMBER(ptq_picture, jpeg)},
    {"width", PAGE, PTQ_MEMBER(ptq_picture, width)},
    {"height", PAGE, PTQ_MEMBER(ptq_picture, height)},
    {"found", PAGE, PTQ_MEMBER(ptq_picture, found)},
    {"lost", PAGE, PTQ_MEMBER(ptq_picture, lost)},
    {"new", PAGE, PTQ_MEMBER(ptq_picture, added)},
    {"iou", PAGE, PTQ_MEMBER(ptq_picture, iou)},
    {"boxes", PAGE, PTQ_ITEMS(ptq_picture, boxes, drawn_box)},
    {"mask", PAGE, PTQ_MEMBER(ptq_picture, mask)},
    {"mask_width", PAGE, PTQ_MEMBER(ptq_picture, mask_width)},
    {0},
};

static const ptq_field_row score_grid[] = {
    {"output", PAGE, PTQ_MEMBER(ptq_score_grid, output)},
    {"threshold", PAGE, PTQ_MEMBER(ptq_score_grid, threshold)},
    {"of_detections", PAGE, PTQ_MEMBER(ptq_score_grid, of_detections)},
    {"counts", PAGE, PTQ_MEMBER(ptq_score_grid, counts)},
    {0},
};

static const ptq_field_row trace_point[] = {
    {"step", PAGE, PTQ_MEMBER(ptq_trace_point, step)},
    {"mean_db", PAGE, PTQ_MEMBER(ptq_trace_point, mean_db), .decibels = true},
    {"lowest_db", PAGE, PTQ_MEMBER(ptq_trace_point, lowest_db), .decibels = true},
    {"wrong_decisions", PAGE, PTQ_MEMBER(ptq_trace_point, wrong_decisions)},
    {"worst", PAGE, PTQ_MEMBER(ptq_trace_point, worst)},
    {"restarts", PAGE, PTQ_MEMBER(ptq_trace_point, restarts)},
    {0},
};

static const ptq_field_row trace[] = {
    {"output", PAGE, PTQ_MEMBER(ptq_stream_trace, output)},
    {"points", PAGE, PTQ_ITEMS(ptq_stream_trace, points, trace_point)},
    {0},
};

static const ptq_field_row footprint[] = {
    {"flash_bytes", JSON, PTQ_MEMBER(ptq_footprint_report, flash_bytes)},
    {"arena_bytes", JSON, .compute = arena_bytes},
    {"arena", HIDDEN, PTQ_MEMBER(ptq_footprint_report, arena_bytes)},
    {"compiler", JSON, PTQ_MEMBER(ptq_footprint_report, compiler)},
    {0},
};

const ptq_field_row ptq_report_rows[] = {
    {"schema_version", JSON, .compute = schema_version},
    {"passed", JSON, PTQ_MEMBER(ptq_report, passed)},
    {"error", JSON, .compute = no_error},
    {"runtime", JSON,
     PTQ_GROUP({"package", JSON, PTQ_MEMBER(ptq_report, runtime.package)},
               {"least_version", JSON, PTQ_MEMBER(ptq_report, runtime.version)},
               {"cause", JSON, PTQ_MEMBER(ptq_report, runtime.cause)},
               {"needs_xnnpack", JSON, PTQ_MEMBER(ptq_report, runtime.needs_xnnpack)}),
     .optional = true},
    {"dry_run", JSON, PTQ_MEMBER(ptq_report, dry_run)},
    {"cached", JSON, PTQ_MEMBER(ptq_report, cached)},
    {"model", JSON, PTQ_MEMBER(ptq_report, model)},
    {"output", JSON, PTQ_MEMBER(ptq_report, output)},
    {"c_array", JSON, PTQ_MEMBER(ptq_report, c_array)},
    {"target", JSON, PTQ_MEMBER(ptq_report, target)},
    {"seconds", JSON, PTQ_MEMBER(ptq_report, seconds)},
    {"calibration", JSON,
     PTQ_GROUP({"samples", JSON, PTQ_MEMBER(ptq_report, calibration_samples)},
               {"generated", JSON, PTQ_MEMBER(ptq_report, calibration_generated)})},
    {"check", JSON,
     PTQ_GROUP({"samples", JSON, PTQ_MEMBER(ptq_report, check_samples)},
               {"data", JSON, .compute = check_data},
               {"path", HIDDEN, PTQ_MEMBER(ptq_report, check_path), .movable = true},
               {"on_calibration", HIDDEN, PTQ_MEMBER(ptq_report, checked_on_calibration)})},
    {"size", JSON,
     PTQ_GROUP({"float_bytes", JSON, PTQ_MEMBER(ptq_report, size.float_bytes)},
               {"quantized_bytes", JSON, PTQ_MEMBER(ptq_report, size.quantized_bytes)},
               {"bits_per_weight", JSON, PTQ_MEMBER(ptq_report, size.bits_per_weight)})},
    {"footprint", JSON, PTQ_OBJECT(ptq_report, footprint, footprint), .optional = true},
    {"accuracy", JSON, PTQ_OBJECT(ptq_report, accuracy, accuracy), .optional = true},
    {"top5_accuracy", JSON, PTQ_OBJECT(ptq_report, top5_accuracy, accuracy), .optional = true},
    {"detector", JSON,
     PTQ_GROUP({"units", JSON, PTQ_MEMBER(ptq_report, detector.units)},
               {"threshold", JSON, PTQ_MEMBER(ptq_report, detector.threshold)},
               {"nms_iou", JSON, PTQ_MEMBER(ptq_report, detector.nms_iou)}),
     .optional = true},
    {"map", JSON,
     PTQ_GROUP({"objects", JSON, PTQ_MEMBER(ptq_report, map.objects)},
               {"numbering", JSON, PTQ_MEMBER(ptq_report, map.numbering)},
               {"float", JSON, PTQ_MEMBER(ptq_report, map.of_float)},
               {"quantized", JSON, PTQ_MEMBER(ptq_report, map.of_quantized)},
               {"float_at_50", JSON, PTQ_MEMBER(ptq_report, map.of_float_at_half)},
               {"quantized_at_50", JSON, PTQ_MEMBER(ptq_report, map.of_quantized_at_half)}),
     .optional = true},
    {"tokens", JSON,
     PTQ_GROUP(
         {"count", JSON, PTQ_MEMBER(ptq_report, tokens.count)},
         {"kl_divergence", JSON, PTQ_MEMBER(ptq_report, tokens.kl_divergence)},
         {"kl_divergence_interval", JSON, PTQ_MEMBER(ptq_report, tokens.kl_divergence_interval)},
         {"perplexity", JSON,
          PTQ_GROUP({"float", JSON, PTQ_MEMBER(ptq_report, tokens.float_perplexity)},
                    {"quantized", JSON, PTQ_MEMBER(ptq_report, tokens.quantized_perplexity)})}),
     .optional = true},
    {"metric", JSON,
     PTQ_GROUP({"better", JSON, PTQ_MEMBER(ptq_report, metric.better)},
               {"float", JSON, PTQ_MEMBER(ptq_report, metric.of_float)},
               {"quantized", JSON, PTQ_MEMBER(ptq_report, metric.of_quantized)},
               {"drop", JSON, PTQ_MEMBER(ptq_report, metric.drop)}),
     .optional = true},
    {"speed", JSON,
     PTQ_GROUP({"cpu", JSON, PTQ_MEMBER(ptq_report, speed.cpu)},
               {"times_faster", JSON, PTQ_MEMBER(ptq_report, speed.times_faster)}),
     .optional = true},
    {"latency", JSON,
     PTQ_GROUP({"isa", JSON, PTQ_MEMBER(ptq_report, latency.isa)},
               {"float_ms", JSON, PTQ_MEMBER(ptq_report, latency.float_ms)},
               {"quantized_ms", JSON, PTQ_MEMBER(ptq_report, latency.quantized_ms)}),
     .optional = true},
    {"floor", JSON,
     PTQ_GROUP({"samples", JSON, PTQ_MEMBER(ptq_report, floor.samples)},
               {"reached", JSON, PTQ_MEMBER(ptq_report, floor.reached)}),
     .optional = true},
    {"steps", JSON, PTQ_ITEMS(ptq_report, steps, step)},
    {"rules", JSON, PTQ_ITEMS(ptq_report, rules, rule)},
    {"searched", HIDDEN, PTQ_MEMBER(ptq_report, searched)},
    {"mixes", JSON, PTQ_ITEMS(ptq_report, mixes, mix)},
    {"outputs", JSON, PTQ_ITEMS(ptq_report, outputs, output)},
    {"requirements", JSON, PTQ_ITEMS(ptq_report, requirements, requirement)},
    {"interface", JSON, PTQ_ITEMS(ptq_report, ports, port)},
    {"next_step", JSON, PTQ_MEMBER(ptq_report, next_step)},
    {"warnings", JSON, PTQ_ITEMS(ptq_report, warnings, warning), .bare = true},
    {"notes", JSON, PTQ_ITEMS(ptq_report, notes, note), .bare = true},
    {"layers", JSON | PAGE, PTQ_ITEMS(ptq_report, layers, layer)},
    {"blame_samples", PAGE, PTQ_MEMBER(ptq_report, study.blame_samples)},
    {"median_sample_db", PAGE, PTQ_MEMBER(ptq_report, study.median_sample_db), .decibels = true},
    {"samples", PAGE, PTQ_ITEMS(ptq_report, study.samples, sample)},
    {"layer_studies", PAGE, PTQ_ITEMS(ptq_report, study.layers, layer_study)},
    {"pictures", PAGE, PTQ_ITEMS(ptq_report, study.visuals.pictures, picture)},
    {"score_grids", PAGE, PTQ_ITEMS(ptq_report, study.visuals.score_grids, score_grid)},
    {"traces", PAGE, PTQ_ITEMS(ptq_report, study.visuals.traces, trace)},
    {"study_rules", HIDDEN, PTQ_ITEMS(ptq_report, study.rules, rule)},
    {0},
};

ptq_status ptq_report_json(const ptq_report *report, ptq_buffer *out, ptq_error *err)
{
    return ptq_json_print(ptq_fields_write(ptq_report_rows, report, PTQ_IN_JSON, NULL), out, err);
}

ptq_status ptq_failure_json(const char *model, const char *path, const char *error, ptq_buffer *out,
                            ptq_error *err)
{
    const ptq_report empty = {.model = model ? model : "",
                              .target = "",
                              .output = path ? path : "",
                              .size.bits_per_weight = NAN,
                              .accuracy.of_float = NAN,
                              .top5_accuracy.of_float = NAN};
    json_t *root = ptq_fields_write(ptq_report_rows, &empty, PTQ_IN_JSON, NULL);

    return ptq_json_print(ptq_json_set(root, "error", ptq_json_text(error)), out, err);
}

ptq_status ptq_report_put(ptq_buffer *out, const ptq_report *report, ptq_buffer *texts,
                          ptq_error *err)
{
    json_t *root = ptq_fields_write(ptq_report_rows, report, PTQ_IN_CACHE, texts);

    ptq_json_encode(root, JSON_COMPACT, out);
    json_decref(root);
    return ptq_buffer_check(out, err);
}

ptq_status ptq_report_take(ptq_cursor *in, ptq_report *report, ptq_error *err)
{
    json_error_t end;
    json_t *root;

    PTQ_TRY(ptq_json_decode(in->rest, JSON_DISABLE_EOF_CHECK, &root, &end, err));
    ptq_expect(in, root);
    if (!in->failed)
        in->rest = (ptq_bytes){in->rest.data + end.position, in->rest.size - (size_t)end.position};
    const ptq_status status = ptq_fields_read(ptq_report_rows, root, report, &report->arena, err);
    json_decref(root);
    return status;
}
