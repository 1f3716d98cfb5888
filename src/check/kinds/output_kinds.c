/* Where the evidence is thin, an output is read as one without decisions: a requirement on those is
 * then refused, which is better than one that is met by a figure without meaning. */
#include "check/kinds/output_kinds.h"

#include "check/kinds/joined_scores.h"
#include "check/kinds/output_source.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct output {
    const ptq_output_evidence *evidence;
    const ptq_shape *shape;
    ptq_output_source source;
    size_t items;     /* in the batch */
    int long_axes;    /* besides the batch's, those with more than one entry */
    int softmax_axis; /* -1 without one */
    int class_axis;   /* the likeliest; -1 for a single value */
    ptq_score_slice slice;
    bool slice_is_given;
} output;

/* TensorFlow puts the names of the layers around it before a slash. */
static bool is_named(const output *o, const char *const *words)
{
    const char *name = o->evidence->value->name, *slash = strrchr(name, '/');

    for (; *words; words++)
        if (strcasestr(slash ? slash + 1 : name, *words))
            return true;
    return false;
}

static bool sums_to_one(const ptq_tensor *tensor, int axis, bool logarithms)
{
    const double tolerance = 0.02; /* of float16 */
    const size_t classes = (size_t)tensor->shape.dims[axis], count = ptq_tensor_count(tensor);
    const size_t stride = ptq_shape_span(&tensor->shape, axis + 1, tensor->shape.rank);
    bool any = false;

    for (size_t row = 0; tensor->data && classes > 1 && row < count / classes; row++) {
        const float *scores =
            (const float *)tensor->data + row / stride * stride * classes + row % stride;
        double sum = 0;

        for (size_t i = 0; i < classes; i++) {
            const double chance = logarithms ? expf(scores[i * stride]) : scores[i * stride];

            if (chance < 0)
                return false;
            sum += chance;
        }
        if (fabs(sum - 1) > tolerance)
            return false;
        any |= !isnan(sum);
    }
    return any;
}

/* Values show the axis through any reshaping, and in a softmax that is spelled out. */
static int find_softmax_axis(const ptq_output_evidence *evidence)
{
    const ptq_tensor *samples = evidence->samples.items;

    for (int axis = samples->shape.rank - 1; axis >= 0; axis--) {
        size_t agreeing = 0;

        while (agreeing < evidence->samples.count && axis < samples[agreeing].shape.rank &&
               (sums_to_one(&samples[agreeing], axis, false) ||
                sums_to_one(&samples[agreeing], axis, true)))
            agreeing++;
        if (agreeing == evidence->samples.count)
            return axis;
    }
    return -1;
}

static const ptq_shape *image_input(const ptq_output_evidence *evidence)
{
    for (size_t i = 0; i < evidence->input_count; i++)
        if (evidence->inputs[i].shape.rank >= 4)
            return &evidence->inputs[i].shape;
    return NULL;
}

static bool is_map(const output *o)
{
    return o->shape->rank >= 4 && o->long_axes > 1;
}

static int find_class_axis(const output *o, int last_long_axis)
{
    enum { MOST_COLOURS = 4 };
    const ptq_shape *image = image_input(o->evidence);
    const int last = o->shape->rank - 1;
    const bool colours_last =
        image && image->dims[image->rank - 1] <= MOST_COLOURS && image->dims[1] > MOST_COLOURS;
    const int usual = is_map(o) && !colours_last && o->source.kind != PTQ_FROM_MATRIX ? 1 : last;

    if (o->softmax_axis >= 0)
        return o->softmax_axis;
    if (!o->long_axes)
        return -1;
    if ((size_t)o->shape->dims[usual] == o->source.channels)
        return usual;
    for (int axis = last; axis > 0 && o->source.channels; axis--)
        if ((size_t)o->shape->dims[axis] == o->source.channels)
            return axis;
    /* [batch, anchors, 1] holds a score for each anchor. */
    return o->long_axes == 1 && (last != 2 || o->shape->dims[last] > 1) ? last_long_axis : usual;
}

static output describe(const ptq_output_evidence *evidence)
{
    const ptq_shape *shape = &evidence->samples.items[0].shape;
    output o = {evidence, shape, ptq_output_source_of(evidence->value), .items = 1,
                .softmax_axis = find_softmax_axis(evidence)};
    int last_long_axis = -1;

    for (size_t i = 0; i < evidence->input_count && shape->rank; i++)
        if (evidence->inputs[i].shape.rank > 1 &&
            evidence->inputs[i].shape.dims[0] == shape->dims[0])
            o.items = PTQ_MAX((size_t)shape->dims[0], 1);
    for (int axis = shape->rank > 1 || o.items > 1; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1) {
            o.long_axes++;
            last_long_axis = axis;
        }
    o.class_axis = find_class_axis(&o, last_long_axis);
    return o;
}

static int64_t class_count(const output *o)
{
    return o->class_axis < 0 ? 1 : o->shape->dims[o->class_axis];
}

/* As an autoencoder's or a denoiser's output is. */
static bool is_as_large_as_an_input(const output *o)
{
    for (size_t i = 0; i < o->evidence->input_count && o->long_axes; i++)
        if (ptq_dtypes[o->evidence->inputs[i].type].is_float &&
            ptq_tensor_count(&o->evidence->inputs[i]) == ptq_shape_count(o->shape))
            return true;
    return false;
}

static bool has_the_input_s_pixels(const output *o)
{
    const ptq_shape *image = image_input(o->evidence);

    return image && image->rank == o->shape->rank &&
           ptq_shape_count(image) * (size_t)class_count(o) ==
               ptq_shape_count(o->shape) * (size_t)image->dims[o->class_axis];
}

/* No model has a number of classes or an embedding's width that differs from sample to sample. */
static bool is_waveform(const output *o)
{
    const ptq_tensor *samples = o->evidence->samples.items;

    for (size_t i = 1; o->long_axes == 1 && i < o->evidence->samples.count; i++)
        if (samples[i].shape.dims[o->class_axis] != class_count(o))
            return true;
    return false;
}

/* Widths are chosen in round numbers, and classes are counted. */
static bool has_round_width(const output *o)
{
    return class_count(o) >= 128 && class_count(o) % 64 == 0;
}

static ptq_output_kind deciding_kind(const output *o)
{
    if (is_map(o))
        return PTQ_KIND_MASK;
    return class_count(o) > 1 ? PTQ_KIND_CLASSES : PTQ_KIND_SCORES;
}

static ptq_output_kind kind_by_name(const output *o)
{
    if (is_named(o, WORDS("embed", "feat", "hidden", "pooler", "pooled", "latent")))
        return PTQ_KIND_EMBEDDING;
    if (is_named(o, WORDS("logit", "class", "prob")) ||
        (o->long_axes && is_named(o, WORDS("score"))) ||
        (is_map(o) && is_named(o, WORDS("mask", "seg"))))
        return deciding_kind(o);
    return is_named(o, WORDS("box", "regress", "keypoint", "landmark")) ? PTQ_KIND_BOXES
                                                                        : PTQ_KIND_INFERRED;
}

static ptq_output_kind kind_by_structure(const output *o)
{
    const bool is_picture = is_map(o) && class_count(o) == 3;

    if (is_as_large_as_an_input(o) || is_picture ||
        (is_waveform(o) && o->source.kind != PTQ_FROM_PROBABILITY))
        return PTQ_KIND_SIGNAL;
    if (o->source.kind == PTQ_FROM_PROBABILITY)
        return o->long_axes > 1 && !is_map(o) ? PTQ_KIND_SCORES : deciding_kind(o);
    if (class_count(o) == 1)
        return PTQ_KIND_SIGNAL;
    if (o->source.kind == PTQ_FROM_NORMALIZATION || has_round_width(o))
        return is_map(o) ? PTQ_KIND_SIGNAL : PTQ_KIND_EMBEDDING;
    if (is_map(o))
        return o->source.kind == PTQ_FROM_CONVOLUTION && has_the_input_s_pixels(o)
                   ? PTQ_KIND_MASK
                   : PTQ_KIND_SIGNAL;
    return o->long_axes == 1 || o->source.kind == PTQ_FROM_MATRIX ? PTQ_KIND_CLASSES
                                                                  : PTQ_KIND_SIGNAL;
}

static ptq_output_kind infer_kind(const output *o)
{
    const ptq_dtype type = o->evidence->value->type;

    if (o->evidence->predicts_tokens)
        return PTQ_KIND_TOKENS;
    if (o->source.kind == PTQ_FROM_CHOICE)
        return o->long_axes > 1 ? PTQ_KIND_MASK : PTQ_KIND_CLASSES;
    if (o->evidence->is_state || !o->evidence->value->producer ||
        (type && !ptq_dtypes[type].is_float))
        return PTQ_KIND_SIGNAL;
    if (o->softmax_axis >= 0)
        return deciding_kind(o);
    if (o->slice.count)
        return PTQ_KIND_SCORES;
    return kind_by_name(o) ? kind_by_name(o) : kind_by_structure(o);
}

/* Whether a score lies beyond 0 and 1, by more than a heat map does that was trained by regression.
 */
static bool has_wide_scores(const output *o)
{
    const ptq_output_evidence *evidence = o->evidence;

    if (!evidence->samples.items->data)
        return evidence->low < -0.25F || evidence->high > 1.25F;
    for (const ptq_tensor *t = evidence->samples.items;
         t < evidence->samples.items + evidence->samples.count; t++) {
        const size_t stride = ptq_shape_span(&t->shape, o->class_axis + 1, t->shape.rank);

        for (size_t i = 0, count = ptq_tensor_count(t); i < count; i++)
            if (fabsf(((const float *)t->data)[i] - 0.5F) > 0.75F &&
                (!o->slice.count ||
                 i / stride % (size_t)class_count(o) - o->slice.first < o->slice.count))
                return true;
    }
    return false;
}

static bool holds_logits(const output *o, ptq_decision_rule rule)
{
    if (o->source.kind == PTQ_FROM_PROBABILITY)
        return false;
    if (o->softmax_axis >= 0)
        return !sums_to_one(o->evidence->samples.items, o->softmax_axis, false);
    return (rule == PTQ_HIGHEST_SCORE && !o->slice.count) || has_wide_scores(o) ||
           is_named(o, WORDS("logit"));
}

/* A probability may have been stretched, as to a percentage, or taken from 1. */
static float value_at_chance(const output *o, const ptq_output_view *view, double chance)
{
    const ptq_output_source *source = &o->source;

    if (source->kind == PTQ_FROM_PROBABILITY)
        return (float)(source->offset + source->scale * (source->scale < 0 ? 1 - chance : chance));
    if (!view->logits || view->rule == PTQ_HIGHEST_SCORE)
        return (float)chance;
    return (float)(o->softmax_axis >= 0 ? log(chance) : log(chance / (1 - chance)));
}

static ptq_decision_rule rule_for(const output *o, ptq_output_kind kind, bool has_threshold)
{
    const ptq_dtype type = o->evidence->value->type;

    if (kind == PTQ_KIND_BOXES || kind == PTQ_KIND_EMBEDDING || kind == PTQ_KIND_SIGNAL)
        return PTQ_DECIDES_NOTHING;
    if (o->source.kind == PTQ_FROM_CHOICE || (type && !ptq_dtypes[type].is_float))
        return PTQ_IS_LABEL;
    return kind == PTQ_KIND_SCORES || has_threshold || class_count(o) == 1 ? PTQ_OVER_THRESHOLD
                                                                           : PTQ_HIGHEST_SCORE;
}

/* Among the many anchors or pixels of a sample, a class that wins nine in ten would let a model
 * that finds nothing agree almost always. The first pass is Boyer and Moore's majority vote. */
static int64_t find_background(const output *o, const ptq_output_view *view)
{
    enum { MANY = 16 };
    int64_t leader = PTQ_NO_CLASS;
    size_t lead = 0, wins = 0, all = 0;

    if (view->slice.count && view->rule == PTQ_OVER_THRESHOLD)
        return 0;
    if (view->kind == PTQ_KIND_TOKENS || view->slice.count || !o->evidence->samples.items->data ||
        ptq_decisions_of(view, o->evidence->samples.items).count < MANY * o->items)
        return PTQ_NO_CLASS;
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < o->evidence->samples.count; i++) {
            const ptq_decisions decisions = ptq_decisions_of(view, &o->evidence->samples.items[i]);

            for (size_t j = 0; j < decisions.count; j++) {
                const int64_t decision = ptq_decision_at(&decisions, j);

                if (decision != PTQ_NO_CLASS && pass == 0) {
                    leader = lead ? leader : decision;
                    lead = decision == leader ? lead + 1 : lead - 1;
                } else if (decision != PTQ_NO_CLASS) {
                    wins += decision == leader;
                    all++;
                }
            }
        }
    return 10 * wins >= 9 * all ? leader : PTQ_NO_CLASS;
}

static ptq_status take_axis(output *o, const ptq_output_setting *setting, ptq_error *err)
{
    const int rank = o->shape->rank;

    if (setting->axis < -rank || setting->axis >= rank)
        return ptq_fail(
            err, PTQ_ERR_CONFIG,
            "%s: output '%s' has shape %s, and so no axis %" PRId64 "; count the axes from 0",
            setting->place, setting->name, ptq_shape_print(o->shape).text, setting->axis);
    o->class_axis = (int)(setting->axis < 0 ? setting->axis + rank : setting->axis);
    return PTQ_OK;
}

static ptq_status take_slice(output *o, const ptq_output_setting *setting, ptq_error *err)
{
    const int64_t width = class_count(o);
    const int64_t count = setting->count ? setting->count : width - setting->first;

    if (count < 1 || setting->first + count > width)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: output '%s' of shape %s has %" PRId64 " channels on axis %d, too few "
                        "for that first and count; count from 0, and give the scores' axis",
                        setting->place, setting->name, ptq_shape_print(o->shape).text, width,
                        o->class_axis);
    o->slice = (ptq_score_slice){.first = (size_t)setting->first, .count = (size_t)count};
    o->slice_is_given = true;
    return PTQ_OK;
}

/* Under a threshold, each class of a softmax is a score of its own, but for the background. */
static void leave_out_background(const output *o, ptq_output_view *view)
{
    ptq_output_view by_class = *view;

    by_class.rule = PTQ_HIGHEST_SCORE;
    by_class.background = find_background(o, &by_class);

    const int64_t background = ptq_background_of(&by_class);
    if (background == 0 || background == class_count(o) - 1)
        view->slice = (ptq_score_slice){.first = background == 0, .count = view->classes - 1};
}

static ptq_status locate_scores(output *o, const ptq_output_setting *setting, ptq_error *err)
{
    int axis;

    if (setting->axis != PTQ_NO_AXIS)
        PTQ_TRY(take_axis(o, setting, err));
    if (setting->first || setting->count)
        return take_slice(o, setting, err);
    if (setting->axis == PTQ_NO_AXIS && (!setting->kind || setting->kind == PTQ_KIND_SCORES) &&
        ptq_find_joined_scores(o->evidence, &axis, &o->slice))
        o->class_axis = axis;
    return PTQ_OK;
}

static ptq_output_kind choose_kind(const output *o, const ptq_output_setting *setting)
{
    if (setting->kind)
        return setting->kind;
    if (o->slice_is_given || !isnan(setting->threshold))
        return is_map(o) && !o->slice.count ? PTQ_KIND_MASK : PTQ_KIND_SCORES;
    return setting->axis != PTQ_NO_AXIS ? deciding_kind(o) : infer_kind(o);
}

/* NULL where each key of the setting has a meaning. */
static const char *idle_key(const output *o, const ptq_output_setting *setting,
                            const ptq_output_view *view)
{
    if (o->slice_is_given && (view->rule == PTQ_DECIDES_NOTHING || view->rule == PTQ_IS_LABEL))
        return "slice";
    if (!isnan(setting->threshold) && view->rule != PTQ_OVER_THRESHOLD)
        return "threshold";
    const bool has_axis = view->rule == PTQ_HIGHEST_SCORE || view->kind == PTQ_KIND_EMBEDDING;
    return setting->axis != PTQ_NO_AXIS && !has_axis && !o->slice_is_given ? "axis" : NULL;
}

ptq_status ptq_output_view_find(const ptq_output_evidence *evidence,
                                const ptq_output_setting *setting, ptq_output_view *view,
                                ptq_error *err)
{
    const bool has_threshold = !isnan(setting->threshold);
    const double chance = has_threshold ? setting->threshold : 0.5;
    output o = describe(evidence);

    PTQ_TRY(locate_scores(&o, setting, err));
    *view = (ptq_output_view){.kind = choose_kind(&o, setting),
                              .axis = o.class_axis - o.shape->rank,
                              .classes = o.slice.count ? o.slice.count : (size_t)class_count(&o),
                              .is_state = evidence->is_state,
                              .is_binary_map = class_count(&o) == 2 && o.long_axes > 1,
                              .values = ptq_shape_count(o.shape) / o.items};
    view->rule = rule_for(&o, view->kind, has_threshold);
    if (idle_key(&o, setting, view))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: output '%s' of shape %s is read as %s, for which that %s means "
                        "nothing; leave it out, or change the kind",
                        setting->place, setting->name, ptq_shape_print(o.shape).text,
                        ptq_output_kind_names[view->kind], idle_key(&o, setting, view));
    if (view->rule == PTQ_HIGHEST_SCORE || view->rule == PTQ_OVER_THRESHOLD) {
        view->slice = o.slice;
        view->logits = holds_logits(&o, view->rule);
        view->threshold = value_at_chance(&o, view, chance);
        view->near = value_at_chance(&o, view, chance / (9 - 8 * chance));
        view->zero = value_at_chance(&o, view, 0);
        view->one = value_at_chance(&o, view, 1);
        view->clear = value_at_chance(&o, view, ptq_clear_chance(chance));
    }
    if (view->rule == PTQ_OVER_THRESHOLD && o.softmax_axis >= 0 && !o.slice.count)
        leave_out_background(&o, view);
    view->background = find_background(&o, view);
    return PTQ_OK;
}
