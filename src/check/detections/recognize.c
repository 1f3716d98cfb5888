/* A guess is spelled in the words that the config takes, so the report can show it as a setting to
 * correct. Where the values do not bear a guess out, the model is no detector. */
#include "check/detections/recognize.h"

#include "check/detections/survey.h"
#include "check/kinds/output_source.h"

#include <math.h>
#include <string.h>

enum {
    BOX = 4,            /* columns */
    FEW_ROWS = 64,      /* need not spread over the image */
    MOST_QUERIES = 2000 /* rows of a model that has no anchors, or has made its own choice */
};

typedef struct recognizer {
    const ptq_output_evidence *evidence;
    const ptq_options *options;
    size_t count, images; /* of outputs, and in a batch */
    ptq_arena *arena;
    ptq_detector found;
} recognizer;

/* The ways to read an output as a table. */
typedef struct tables {
    ptq_table items[3];
    size_t count;
} tables;

/* For each kind of box, in the usual order and with the axes swapped. */
static const char *const box_words[2][2] = {{"x1 y1 x2 y2", "y1 x1 y2 x2"},
                                            {"cx cy w h", "cy cx h w"}};

/* The rows of a model that ends in its own suppression: 'b' is the box, and then come 's' for the
 * score, 'c' for the class and 'i' for the image. */
static const struct {
    const char *columns, *before, *after;
} final_rows[] = {
    {"bbbbsc", "", " score class"},        {"csbbbb", "class score ", ""},
    {"bbbbcs", "", " class score"},        {"ibbbbcs", "image ", " class score"},
    {"ibbbbsc", "image ", " score class"}, {"icsbbbb", "image class score ", ""},
};

static ptq_output_setting setting_of(const recognizer *self, size_t output)
{
    return ptq_options_of_output(self->options, self->evidence[output].value->name);
}

static bool keeps_width(const ptq_output_evidence *evidence, ptq_table table)
{
    for (size_t i = 0; i < evidence->samples.count; i++) {
        const ptq_shape *shape = &evidence->samples.items[i].shape;

        if (shape->rank < -table.axis ||
            (size_t)shape->dims[shape->rank + table.axis] != table.width)
            return false;
    }
    return table.width > 1;
}

/* The narrower table comes first, and a single column last. A map is none. */
static tables tables_of(const ptq_output_evidence *evidence, size_t output, size_t images)
{
    const ptq_shape *shape = &evidence[output].samples.items[0].shape;
    const size_t leading = ptq_shape_span(shape, 0, PTQ_MAX(shape->rank - 2, 0));
    tables all = {0};

    for (int axis = -1; axis >= -PTQ_MIN(shape->rank, 2) && leading <= images; axis--) {
        const ptq_table table = {output, axis, (size_t)shape->dims[shape->rank + axis]};

        if (keeps_width(&evidence[output], table))
            all.items[all.count++] = table;
    }
    if (all.count == 2 && all.items[1].width < all.items[0].width)
        all = (tables){{all.items[1], all.items[0]}, 2};
    all.items[all.count++] = (ptq_table){output, .width = 1};
    return all;
}

bool ptq_may_be_detector(const ptq_graph *graph, const ptq_output_evidence *evidence)
{
    ptq_image_port port;

    if (!graph->outputs.count || !ptq_image_port_find(&graph->inputs, &port))
        return false;

    const size_t images = ptq_image_port_batch(&port, evidence->inputs).images;
    for (size_t i = 0; images && i < graph->outputs.count; i++) {
        const tables all = tables_of(evidence, i, images);
        const ptq_shape *shape = &evidence[i].samples.items[0].shape;

        for (size_t t = 0; t < all.count; t++)
            if (all.items[t].width >= BOX &&
                (all.items[t].width < 8 || ptq_shape_count(shape) != images * all.items[t].width))
                return true;
    }
    return false;
}

static size_t rows_of(const recognizer *self, ptq_table table, size_t sample)
{
    return ptq_tensor_count(&self->evidence[table.output].samples.items[sample]) / table.width;
}

static ptq_table box_table(const recognizer *self)
{
    return ptq_box_layout_boxes(&self->found.layout)->table;
}

static bool has_a_row_for_each_box(const recognizer *self, ptq_table table)
{
    for (size_t i = 0; i < self->evidence->samples.count; i++)
        if (rows_of(self, table, i) != rows_of(self, box_table(self), i))
            return false;
    return true;
}

static bool has(const recognizer *self, ptq_column_role role)
{
    return self->found.layout.of[role].count;
}

static ptq_column_survey survey(const recognizer *self, ptq_table table, size_t first, size_t count)
{
    return ptq_survey_columns(self->evidence, &(ptq_columns){table, first, count});
}

static ptq_status take(recognizer *self, ptq_table table, const char *words, ptq_error *err)
{
    PTQ_TRY_MEMORY(self->found.words[table.output] = words, err);
    return ptq_box_layout_add(&self->found.layout, table, words, err);
}

static bool is_free(const recognizer *self, size_t output)
{
    const ptq_output_setting setting = setting_of(self, output);

    return !self->found.words[output] && !setting.columns &&
           (!setting.kind || setting.kind == PTQ_KIND_BOXES || setting.kind == PTQ_KIND_SCORES ||
            setting.kind == PTQ_KIND_CLASSES);
}

/* Takes the first table that the words fit: on the given axis, and with a row for each box. */
static ptq_status take_given(recognizer *self, size_t output, ptq_error *err)
{
    const ptq_output_setting setting = setting_of(self, output);
    const ptq_shape *shape = &self->evidence[output].samples.items[0].shape;
    const tables all = tables_of(self->evidence, output, self->images);
    const bool has_boxes = ptq_box_layout_has_boxes(&self->found.layout);
    ptq_error first = {
        "it has no row for each box with such columns; check the output's name and axis"};

    for (size_t t = 0, failures = 0; t < all.count; t++) {
        const ptq_table table = all.items[t];
        ptq_box_layout layout = self->found.layout;

        if (setting.axis != PTQ_NO_AXIS && setting.axis != table.axis &&
            setting.axis != table.axis + shape->rank)
            continue;
        if (ptq_box_layout_add(&layout, table, setting.columns, failures ? err : &first))
            failures++;
        else if (!has_boxes || has_a_row_for_each_box(self, table) ||
                 layout.of[PTQ_COLUMN_COUNT].count > has(self, PTQ_COLUMN_COUNT))
            return take(self, table, setting.columns, err);
    }
    return ptq_fail(err, PTQ_ERR_CONFIG, "%s: the columns of output '%s', of shape %s: %.600s",
                    setting.place, setting.name, ptq_shape_print(shape).text, first.message);
}

static bool names_a_box(const char *words)
{
    return strstr(words, "x1") || strstr(words, "cx");
}

static ptq_status take_all_given(recognizer *self, bool boxes, ptq_error *err)
{
    for (size_t i = 0; i < self->count; i++)
        if (setting_of(self, i).columns && names_a_box(setting_of(self, i).columns) == boxes)
            PTQ_TRY(take_given(self, i, err));
    return PTQ_OK;
}

static bool has_final_rows(const recognizer *self, ptq_table table, const char *columns)
{
    const size_t length = strlen(columns);

    /* Ultralytics appends a mask's coefficients or keypoints. */
    if (table.width < length || (table.width > length && columns != final_rows[0].columns) ||
        table.axis != -1)
        return false;
    for (size_t i = 0; i < length; i++) {
        const ptq_column_survey s = survey(self, table, i, 1);

        if ((columns[i] == 's' && (!s.are_probabilities || s.are_whole)) ||
            (strchr("ci", columns[i]) && !s.are_whole) ||
            (columns[i] == 'i' && s.mean_highest >= (double)self->images))
            return false;
    }
    return true;
}

/* The words for what follows the box in a joined output; NULL when memory runs out. */
static const char *words_for_scores(const recognizer *self, ptq_table table, size_t count)
{
    const bool objectness =
        ptq_starts_with_objectness(self->evidence, &(ptq_columns){table, BOX, count});

    if (BOX + count == table.width)
        return objectness ? " objectness scores" : count > 1 ? " scores" : " score";
    return ptq_arena_printf(self->arena, "%s scores:%zu other", objectness ? " objectness" : "",
                            count - objectness);
}

static bool is_named(const recognizer *self, size_t output, const char *word)
{
    return strcasestr(self->evidence[output].value->name, word);
}

static bool has_rows_of_its_own_choice(const recognizer *self)
{
    const ptq_columns *scores = &self->found.layout.of[PTQ_COLUMN_SCORES];

    return scores->count == 1 && rows_of(self, scores->table, 0) <= MOST_QUERIES * self->images &&
           (has(self, PTQ_COLUMN_CLASS) || has(self, PTQ_COLUMN_COUNT) ||
            ptq_survey_columns(self->evidence, scores).descends);
}

static bool has_single_values(const recognizer *self, size_t output)
{
    return ptq_tensor_count(self->evidence[output].samples.items) == self->images;
}

/* NULL unless the table can give what `role` needs. */
static const char *words_for_role(const recognizer *self, ptq_table table, ptq_column_role role,
                                  bool as_logits)
{
    if (role == PTQ_COLUMN_COUNT ? !has_single_values(self, table.output)
                                 : !has_a_row_for_each_box(self, table))
        return NULL;

    const ptq_column_survey s = survey(self, table, 0, table.width);
    if (role == PTQ_COLUMN_CLASS || role == PTQ_COLUMN_COUNT)
        return table.width > 1 || !s.are_whole ? NULL
               : role == PTQ_COLUMN_CLASS      ? "class"
                                               : "count";
    if (s.are_whole || s.are_probabilities == as_logits)
        return NULL;
    if (role == PTQ_COLUMN_OBJECTNESS)
        return table.width == 1 ? "objectness" : NULL;
    if (as_logits && self->count > 2 && !is_named(self, table.output, "logit") &&
        !is_named(self, table.output, "score"))
        return NULL;
    if (table.width == 1)
        return as_logits ? "logits" : "score";
    if (has(self, PTQ_COLUMN_CLASS))
        return NULL;
    if (2 * s.first_wins > s.rows)
        return as_logits ? "background logits" : "background scores";
    if (2 * s.last_wins > s.rows)
        return as_logits ? "logits background" : "scores background";
    return as_logits ? "logits" : "scores";
}

/* From the widest table among the free outputs. */
static ptq_status find_role(recognizer *self, ptq_column_role role, bool as_logits, ptq_error *err)
{
    const char *words = NULL;
    ptq_table best = {0};

    for (size_t i = 0; i < self->count && !has(self, role); i++) {
        const tables all = tables_of(self->evidence, i, self->images);

        for (size_t t = 0; t < all.count && is_free(self, i); t++) {
            const char *own = words_for_role(self, all.items[t], role, as_logits);

            /* Of a square table, the rows are more likely to come first. */
            if (own && all.items[t].width > best.width) {
                best = all.items[t];
                words = own;
            }
        }
    }
    return words ? take(self, best, words, err) : PTQ_OK;
}

static ptq_status find_other_outputs(recognizer *self, ptq_error *err)
{
    const ptq_columns *scores = &self->found.layout.of[PTQ_COLUMN_SCORES];

    PTQ_TRY(take_all_given(self, false, err));
    if (scores->count < 2)
        PTQ_TRY(find_role(self, PTQ_COLUMN_CLASS, false, err));
    PTQ_TRY(find_role(self, PTQ_COLUMN_SCORES, false, err));
    PTQ_TRY(find_role(self, PTQ_COLUMN_SCORES, true, err));
    if (scores->count == 1)
        return find_role(self, PTQ_COLUMN_COUNT, false, err);
    return self->found.layout.has_logits ? PTQ_OK
                                         : find_role(self, PTQ_COLUMN_OBJECTNESS, false, err);
}

/* A convolution has the same weights at each place, and so cannot say where a box is. */
static bool comes_straight_from_a_convolution(const recognizer *self, ptq_table table)
{
    const ptq_output_source source = ptq_output_source_of(self->evidence[table.output].value);

    return source.kind == PTQ_FROM_CONVOLUTION && isfinite(source.scale + source.offset) &&
           source.channels * self->images < rows_of(self, table, 0) * table.width;
}

static bool are_boxes(const recognizer *self, const ptq_box_survey *boxes)
{
    const size_t rows = rows_of(self, box_table(self), 0) / self->images;

    if (!boxes->are_in_image || !has(self, PTQ_COLUMN_SCORES))
        return false;
    if (has_rows_of_its_own_choice(self))
        return true;
    /* Offsets within a cell can lie between 0 and 1 too, but do not move along with the cells. */
    if (boxes->is_normalized && !ptq_box_layout_has_corners(&self->found.layout)) {
        if (rows > MOST_QUERIES)
            return boxes->follow_a_grid;
        /* Any small table of probabilities would pass for such boxes and their scores. */
        return boxes->cover_image && (rows >= FEW_ROWS || box_table(self).width == BOX);
    }
    return rows < FEW_ROWS || boxes->cover_image;
}

/* TensorFlow's detectors give y first, and after their suppression no value shows it. */
static bool follows_tensorflow(const recognizer *self, const ptq_box_survey *boxes)
{
    return boxes->is_normalized && ptq_box_layout_has_corners(&self->found.layout) &&
           (has(self, PTQ_COLUMN_COUNT) || is_named(self, box_table(self).output, "detection_box"));
}

static void forget(recognizer *self)
{
    self->found.layout = (ptq_box_layout){0};
    memset((void *)self->found.words, 0, self->count * sizeof *self->found.words);
}

static ptq_status lay_out(recognizer *self, ptq_table table, const char *before, const char *box,
                          const char *after, ptq_error *err)
{
    forget(self);
    PTQ_TRY(take(self, table, ptq_arena_printf(self->arena, "%s%s%s", before, box, after), err));
    return find_other_outputs(self, err);
}

/* Leaves no layout unless the values bear it out. */
static ptq_status try_boxes(recognizer *self, ptq_table table, const char *before,
                            const char *after, ptq_error *err)
{
    for (size_t kind = 0; kind < PTQ_COUNT(box_words); kind++) {
        PTQ_TRY(lay_out(self, table, before, box_words[kind][0], after, err));

        const ptq_box_survey boxes = ptq_survey_boxes(self->evidence, &self->found);
        if (!are_boxes(self, &boxes))
            continue;
        if (boxes.are_swapped || follows_tensorflow(self, &boxes))
            return lay_out(self, table, before, box_words[kind][1], after, err);
        return PTQ_OK;
    }
    forget(self);
    return PTQ_OK;
}

/* Not where it is a table of scores on its side, or one sigmoid or softmax throughout. */
static bool may_join_boxes_and_scores(const recognizer *self, ptq_table table)
{
    return (table.width == BOX + 1 || table.width * self->images <= rows_of(self, table, 0)) &&
           ptq_output_source_of(self->evidence[table.output].value).kind != PTQ_FROM_PROBABILITY;
}

static ptq_status try_table(recognizer *self, ptq_table table, ptq_error *err)
{
    size_t scores = 0;

    if (table.width < BOX || comes_straight_from_a_convolution(self, table))
        return PTQ_OK;
    if (table.width == BOX)
        return try_boxes(self, table, "", "", err);
    for (size_t i = 0; i < PTQ_COUNT(final_rows) && !has(self, PTQ_COLUMN_SCORES); i++)
        if (has_final_rows(self, table, final_rows[i].columns))
            PTQ_TRY(try_boxes(self, table, final_rows[i].before,
                              table.width > strlen(final_rows[i].columns) ? " score class other"
                                                                          : final_rows[i].after,
                              err));
    if (has(self, PTQ_COLUMN_SCORES) || !may_join_boxes_and_scores(self, table))
        return PTQ_OK;
    while (BOX + scores < table.width && survey(self, table, BOX + scores, 1).are_probabilities)
        scores++;
    if (!scores)
        return PTQ_OK;

    const char *after = words_for_scores(self, table, scores);
    PTQ_TRY_MEMORY(after, err);
    return try_boxes(self, table, "", after, err);
}

/* Some models give their anchors' boxes beside the ones that they chose, which are fewer. But one
 * that has a head for each stride has as many tables of one width, and none holds all its boxes. */
static ptq_status guess(recognizer *self, ptq_error *err)
{
    ptq_table best = {0};
    size_t readable = 0;
    bool is_final = false;

    for (size_t i = 0; i < self->count && !is_final; i++) {
        const tables all = tables_of(self->evidence, i, self->images);

        forget(self);
        for (size_t t = 0; t < all.count && is_free(self, i); t++) {
            PTQ_TRY(try_table(self, all.items[t], err));
            if (!has(self, PTQ_COLUMN_SCORES))
                continue;
            best = all.items[t];
            readable++;
            is_final = has_rows_of_its_own_choice(self);
        }
    }
    forget(self);
    return is_final || readable == 1 ? try_table(self, best, err) : PTQ_OK;
}

/* NULL where no output has a key that only a detector takes. */
static const char *place_of_settings(const recognizer *self)
{
    for (size_t i = 0; i < self->count; i++) {
        const ptq_output_setting setting = setting_of(self, i);

        if (setting.columns || setting.units || setting.nms_iou)
            return setting.place;
    }
    return NULL;
}

static ptq_status check_given(const recognizer *self, const char *place, ptq_error *err)
{
    const ptq_box_layout *layout = &self->found.layout;

    if (!ptq_box_layout_has_boxes(layout) || !has(self, PTQ_COLUMN_SCORES))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: a detector needs %s, and no output is seen to hold them; name that "
                        "output's columns, as in {columns: %s}",
                        place, ptq_box_layout_has_boxes(layout) ? "scores" : "whole boxes",
                        ptq_box_layout_has_boxes(layout) ? "background scores" : "x1 y1 x2 y2");
    if (layout->has_logits ||
        ptq_survey_columns(self->evidence, &layout->of[PTQ_COLUMN_SCORES]).are_probabilities)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: the scores in output '%s' are not between 0 and 1; check the order of its "
                    "columns, or call them 'logits'",
                    place, self->evidence[layout->of[PTQ_COLUMN_SCORES].table.output].value->name);
}

/* DETR and its kin are trained to give one box for each object. */
static bool predicts_a_set(const recognizer *self, const ptq_box_survey *boxes)
{
    return self->found.layout.has_logits && boxes->is_normalized && !boxes->follow_a_grid &&
           rows_of(self, box_table(self), 0) <= MOST_QUERIES * self->images;
}

static void settle_the_rest(recognizer *self)
{
    ptq_detector *found = &self->found;
    const ptq_box_survey boxes = ptq_survey_boxes(self->evidence, found);

    found->is_normalized = boxes.is_normalized;
    found->threshold = 0.5;
    found->chooses_rows = has_rows_of_its_own_choice(self);
    found->nms_iou = found->chooses_rows || predicts_a_set(self, &boxes) ? 1 : 0.5;
    for (size_t i = 0; i < self->count; i++) {
        const ptq_output_setting setting = setting_of(self, i);

        if (setting.units)
            found->is_normalized = setting.units == PTQ_UNITS_NORMALIZED;
        if (setting.nms_iou)
            found->nms_iou = setting.nms_iou;
        if (found->words[i] && !isnan(setting.threshold))
            found->threshold = setting.threshold;
    }
}

ptq_status ptq_detector_recognize(const ptq_graph *graph, const ptq_output_evidence *evidence,
                                  const ptq_options *options, ptq_arena *arena,
                                  const ptq_detector **detector, ptq_error *err)
{
    recognizer self = {evidence, options, graph->outputs.count, .arena = arena};
    const char *place = place_of_settings(&self);

    *detector = NULL;
    if (!place && !ptq_may_be_detector(graph, evidence))
        return PTQ_OK;
    if (!ptq_image_port_find(&graph->inputs, &self.found.image))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: boxes lie in an image, and no input of the model is one; leave out "
                        "columns, units and nms_iou",
                        place);
    self.images = ptq_image_port_batch(&self.found.image, evidence->inputs).images;
    PTQ_NEW(self.found.words, arena, self.count, err);
    PTQ_TRY(take_all_given(&self, true, err));
    PTQ_TRY(ptq_box_layout_has_boxes(&self.found.layout) ? find_other_outputs(&self, err)
                                                         : guess(&self, err));
    if (place)
        PTQ_TRY(check_given(&self, place, err));
    if (!has(&self, PTQ_COLUMN_SCORES))
        return PTQ_OK;
    settle_the_rest(&self);
    PTQ_TRY_MEMORY(*detector = ptq_arena_copy(arena, &self.found, sizeof self.found), err);
    return PTQ_OK;
}
