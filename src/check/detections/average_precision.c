#include "check/detections/average_precision.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { IOU_LEVELS = 10, RECALL_STEPS = 100, MOST_OF_A_CLASS = 100 };

/* The intervals come from leaving out each of so many groups of images in turn. */
enum { MOST_GROUPS = 20, NO_GROUP = MOST_GROUPS };

/* A model's class for a category. YOLO counts the categories, DETR and torchvision keep COCO's ids
 * with their gaps, and a class 0 for the background shifts either. */
typedef struct numbering {
    const char *name;
    bool by_rank;
    int32_t shift;
} numbering;

static const numbering numberings[] = {
    {"position", true, 0}, {"id", false, 0}, {"id - 1", false, -1}, {"position + 1", true, 1}};

/* A labelled object, or a detection. */
typedef struct entry {
    size_t order; /* that of the images, and then its own */
    float score;
    int32_t category;
    uint16_t right, ignored; /* a bit for each level of IoU */
    uint8_t group;
    bool is_object;
} entry;

typedef struct evaluator {
    const ptq_labelled_image *images;
    size_t count, groups;
    const numbering *numbering;
    ptq_pool *pool;
    PTQ_LIST(entry) entries;
    uint16_t *taken;    /* for each object of an image, the levels at which it is matched */
    double *precisions; /* at each object that is found */
    ptq_arena work;
} evaluator;

static int32_t class_of(const evaluator *self, const ptq_annotation *object)
{
    return (self->numbering->by_rank ? object->rank : object->id) + self->numbering->shift;
}

/* At each level, a detection takes the free object that it overlaps most, or else a crowd. */
static void judge(const evaluator *self, const ptq_annotations *labels, const ptq_detection *found,
                  entry *result)
{
    double best_iou[IOU_LEVELS] = {0};
    size_t best[IOU_LEVELS] = {0};

    for (size_t i = 0; i < labels->objects.count; i++) {
        const ptq_annotation *object = &labels->objects.items[i];

        if (class_of(self, object) != found->category)
            continue;

        const double iou = object->is_crowd ? ptq_box_intersection(found->box, object->box) /
                                                  ptq_box_area(found->box)
                                            : ptq_box_iou(found->box, object->box);
        for (int level = 0; level < IOU_LEVELS && iou >= 0.5 + level * ((0.95 - 0.5) / 9); level++)
            if (object->is_crowd) {
                result->ignored |= (uint16_t)(1 << level);
            } else if (!(self->taken[i] >> level & 1) && iou >= best_iou[level]) {
                best_iou[level] = iou;
                best[level] = i;
                result->right |= (uint16_t)(1 << level);
            }
    }
    result->ignored &= (uint16_t)~result->right;
    for (int level = 0; level < IOU_LEVELS; level++)
        self->taken[best[level]] |= (uint16_t)(result->right & 1 << level);
}

static bool is_beyond_its_class_s_limit(const ptq_detections *found, size_t index)
{
    size_t before = 0;

    for (size_t i = 0; index >= MOST_OF_A_CLASS && i < index; i++)
        before += found->items[i].category == found->items[index].category;
    return before >= MOST_OF_A_CLASS;
}

static ptq_status add_image(evaluator *self, size_t index, ptq_which_model model, ptq_error *err)
{
    const ptq_annotations *labels = &self->images[index].labels;
    const ptq_detections *found = &self->images[index].found[model];
    const uint8_t group = (uint8_t)(index % self->groups);

    memset(self->taken, 0, labels->objects.count * sizeof *self->taken);
    for (size_t i = 0; i < labels->objects.count; i++)
        if (!labels->objects.items[i].is_crowd)
            PTQ_PUSH(self->entries, &self->work, err,
                     (entry){self->entries.count, INFINITY,
                             class_of(self, &labels->objects.items[i]), .group = group,
                             .is_object = true});
    for (size_t i = 0; i < found->count; i++) {
        entry result = {self->entries.count, found->items[i].score, found->items[i].category,
                        .group = group};

        if (is_beyond_its_class_s_limit(found, i))
            continue;
        judge(self, labels, &found->items[i], &result);
        PTQ_PUSH(self->entries, &self->work, err, result);
    }
    return PTQ_OK;
}

static ptq_status list_entries(evaluator *self, ptq_which_model model, ptq_error *err)
{
    self->entries.count = 0;
    for (size_t i = 0; i < self->count; i++) {
        PTQ_TRY(ptq_pool_poll(self->pool, err));
        PTQ_TRY(add_image(self, i, model, err));
    }
    return PTQ_OK;
}

/* Neither file says how the model numbers its classes, but only one way makes it right. */
static ptq_status choose_numbering(evaluator *self, ptq_error *err)
{
    const numbering *best = numberings;
    double best_sum = 0;

    for (size_t n = 0; n < PTQ_COUNT(numberings); n++) {
        double sum = 0;

        self->numbering = &numberings[n];
        PTQ_TRY(list_entries(self, PTQ_FLOAT_MODEL, err));
        for (size_t i = 0; i < self->entries.count; i++)
            sum += self->entries.items[i].right & 1 ? self->entries.items[i].score : 0;
        if (sum > best_sum) {
            best = self->numbering;
            best_sum = sum;
        }
    }
    self->numbering = best;
    return PTQ_OK;
}

static int by_class_and_score(const void *first, const void *second)
{
    const entry *a = first, *b = second;

    if (a->category != b->category)
        return a->category < b->category ? -1 : 1;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

/* Of one class's entries at one level, without a group. NAN where the class has no objects. */
static double average_precision(const evaluator *self, const entry *first, const entry *end,
                                int level, size_t left_out)
{
    size_t objects = 0, right = 0, counted = 0;
    double best = 0, sum = 0;

    for (const entry *at = first; at < end; at++) {
        if (at->group == left_out || at->ignored >> level & 1)
            continue;
        objects += at->is_object;
        counted += !at->is_object;
        if (at->right >> level & 1) {
            self->precisions[right] = (double)(right + 1) / (double)counted;
            right++;
        }
    }
    if (!objects)
        return NAN;
    /* Each level of recall gets the best precision of those that reach it. */
    for (int step = RECALL_STEPS; step >= 0; step--) {
        for (; right && (double)right / (double)objects >= step * (1.0 / RECALL_STEPS); right--)
            best = fmax(best, self->precisions[right - 1]);
        sum += best;
    }
    return sum / (RECALL_STEPS + 1);
}

static ptq_map mean_over_classes(const evaluator *self, size_t left_out)
{
    const entry *const end = self->entries.items + self->entries.count;
    double classes = 0, sum = 0, at_half = 0;

    for (const entry *first = self->entries.items, *next = first; first < end; first = next) {
        while (next < end && next->category == first->category)
            next++;

        const double precision = average_precision(self, first, next, 0, left_out);
        if (isnan(precision))
            continue;
        classes++;
        at_half += precision;
        sum += precision;
        for (int level = 1; level < IOU_LEVELS; level++)
            sum += average_precision(self, first, next, level, left_out);
    }
    return (ptq_map){sum / IOU_LEVELS / classes, .at_half = at_half / classes};
}

/* The jackknife's, from the figure without each group. */
static ptq_confidence interval_of(double figure, const double *without, size_t groups, double least)
{
    const double count = (double)groups;
    double mean = 0, squares = 0;

    for (size_t i = 0; i < groups; i++)
        mean += without[i] / count;
    for (size_t i = 0; i < groups; i++)
        squares += (without[i] - mean) * (without[i] - mean);
    if (isnan(squares)) /* one group has all the objects */
        return (ptq_confidence){least, 1};

    const double reach = ptq_standard_errors(count) * sqrt(squares * (count - 1) / count);
    return (ptq_confidence){fmax(figure - reach, least), fmin(figure + reach, 1)};
}

static ptq_status evaluate(evaluator *self, ptq_map_comparison *result, ptq_error *err)
{
    double without[PTQ_BOTH_MODELS][MOST_GROUPS], drops[MOST_GROUPS];
    size_t most_objects = 1;

    for (size_t i = 0; i < self->count; i++) {
        const ptq_annotations *labels = &self->images[i].labels;

        most_objects = PTQ_MAX(most_objects, labels->objects.count);
        for (size_t j = 0; j < labels->objects.count; j++)
            result->objects += !labels->objects.items[j].is_crowd;
    }
    if (!result->objects)
        return PTQ_OK;
    PTQ_NEW(self->taken, &self->work, most_objects, err);
    PTQ_NEW(self->precisions, &self->work, result->objects, err);
    PTQ_TRY(choose_numbering(self, err));
    result->numbering = self->numbering->name;
    for (ptq_which_model model = 0; model < PTQ_BOTH_MODELS; model++) {
        ptq_map *map = &result->of[model];

        PTQ_TRY(list_entries(self, model, err));
        qsort(self->entries.items, self->entries.count, sizeof(entry), by_class_and_score);
        *map = mean_over_classes(self, NO_GROUP);
        for (size_t group = 0; group < self->groups; group++) {
            PTQ_TRY(ptq_pool_poll(self->pool, err));
            without[model][group] = mean_over_classes(self, group).mean;
        }
        map->interval = interval_of(map->mean, without[model], self->groups, 0);
    }
    for (size_t group = 0; group < self->groups; group++)
        drops[group] = without[PTQ_FLOAT_MODEL][group] - without[PTQ_QUANTIZED_MODEL][group];
    result->drop_interval =
        interval_of(result->of[PTQ_FLOAT_MODEL].mean - result->of[PTQ_QUANTIZED_MODEL].mean, drops,
                    self->groups, -1);
    return PTQ_OK;
}

static int by_order(const void *first, const void *second)
{
    const size_t a = ((const ptq_labelled_image *)first)->labels.order;
    const size_t b = ((const ptq_labelled_image *)second)->labels.order;

    return (a > b) - (a < b);
}

ptq_status ptq_map_compare(ptq_labelled_image *images, size_t count, ptq_pool *pool,
                           ptq_map_comparison *comparison, ptq_error *err)
{
    const ptq_map none = {NAN, NAN, {NAN, NAN}};
    evaluator self = {images, count, PTQ_MIN(count, (size_t)MOST_GROUPS), .pool = pool};

    *comparison = (ptq_map_comparison){.of = {none, none}, .drop_interval = none.interval};
    qsort(images, count, sizeof *images, by_order);

    const ptq_status status = evaluate(&self, comparison, err);
    ptq_arena_free(&self.work);
    return status;
}
