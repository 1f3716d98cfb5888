#include "check/detections/detector.h"

#include <math.h>
#include <stdlib.h>

/* As in Ultralytics, which bounds the time that suppression takes. */
enum { MOST_CANDIDATES = 30000 };

typedef struct candidate {
    ptq_detection detection;
    size_t order;
} candidate;

typedef struct decoder {
    const ptq_detector *detector;
    ptq_image_batch batch;
    ptq_detection_query query;
    ptq_cells cells[PTQ_COLUMN_ROLES];
    PTQ_LIST(candidate) candidates;
    ptq_arena work;
} decoder;

static bool has(const decoder *self, ptq_column_role role)
{
    return self->detector->layout.of[role].count;
}

static float cell(const decoder *self, ptq_column_role role, size_t row)
{
    return *ptq_cells_row(&self->cells[role], row);
}

static ptq_box box_at(const decoder *self, size_t row)
{
    const ptq_image_size size = self->batch.size;
    const float across = self->detector->is_normalized ? (float)size.width : 1;
    const float down = self->detector->is_normalized ? (float)size.height : 1;
    const ptq_box box = ptq_box_layout_read(&self->detector->layout, self->cells, row);

    return (ptq_box){box.left * across, box.top * down, box.right * across, box.bottom * down};
}

static float sigmoid(float logit)
{
    return 1 / (1 + expf(-logit));
}

/* What a softmax subtracts from the row's logits. */
static float log_sum_exp(const decoder *self, size_t row)
{
    const ptq_cells *cells = &self->cells[PTQ_COLUMN_SCORES];
    const size_t classes = self->detector->layout.of[PTQ_COLUMN_SCORES].count;
    const float *logits = ptq_cells_row(cells, row);
    float highest = cell(self, PTQ_COLUMN_BACKGROUND, row);

    for (size_t i = 0; i < classes; i++)
        highest = fmaxf(highest, logits[i * cells->stride]);

    float sum = expf(cell(self, PTQ_COLUMN_BACKGROUND, row) - highest);
    for (size_t i = 0; i < classes; i++)
        sum += expf(logits[i * cells->stride] - highest);
    return highest + logf(sum);
}

static ptq_status add_candidate(decoder *self, size_t row, size_t column, float score,
                                ptq_error *err)
{
    const double category = has(self, PTQ_COLUMN_CLASS)
                                ? nearbyintf(cell(self, PTQ_COLUMN_CLASS, row))
                                : (double)column;
    const ptq_box box = box_at(self, row);

    /* Rows that only fill a fixed length have the class -1. */
    if (isfinite(box.left + box.top + box.right + box.bottom) && category >= 0 &&
        category <= INT32_MAX)
        PTQ_PUSH(self->candidates, &self->work, err,
                 (candidate){{box, score, (int32_t)category}, self->candidates.count});
    return PTQ_OK;
}

static ptq_status add_row(decoder *self, size_t row, ptq_error *err)
{
    const ptq_box_layout *layout = &self->detector->layout;
    const ptq_cells *cells = &self->cells[PTQ_COLUMN_SCORES];
    const float *scores = ptq_cells_row(cells, row);
    const bool is_softmax = layout->has_logits && has(self, PTQ_COLUMN_BACKGROUND);
    const float shift = is_softmax ? log_sum_exp(self, row) : 0;
    float objectness = 1;

    if (has(self, PTQ_COLUMN_OBJECTNESS)) {
        objectness = cell(self, PTQ_COLUMN_OBJECTNESS, row);
        objectness = layout->has_logits ? sigmoid(objectness) : objectness;
    }
    for (size_t i = 0; i < layout->of[PTQ_COLUMN_SCORES].count; i++) {
        const float value = scores[i * cells->stride];
        const float score = objectness * (is_softmax           ? expf(value - shift)
                                          : layout->has_logits ? sigmoid(value)
                                                               : value);

        if (score > self->query.threshold)
            PTQ_TRY(add_candidate(self, row, i, score, err));
    }
    return PTQ_OK;
}

static ptq_status add_rows(decoder *self, ptq_error *err)
{
    const size_t image = self->query.image;
    size_t rows = SIZE_MAX;

    for (ptq_column_role role = 0; role < PTQ_COLUMN_COUNT; role++)
        rows = has(self, role) ? PTQ_MIN(rows, self->cells[role].rows) : rows;
    if (has(self, PTQ_COLUMN_IMAGE)) {
        for (size_t row = 0; row < rows; row++)
            if (nearbyintf(cell(self, PTQ_COLUMN_IMAGE, row)) == (float)image)
                PTQ_TRY(add_row(self, row, err));
        return PTQ_OK;
    }

    const size_t each = rows / self->batch.images;
    const double used = image < self->cells[PTQ_COLUMN_COUNT].rows
                            ? nearbyintf(cell(self, PTQ_COLUMN_COUNT, image))
                            : (double)each;
    for (size_t i = 0; i < each && (double)i < used; i++)
        PTQ_TRY(add_row(self, image * each + i, err));
    return PTQ_OK;
}

/* A quantized model gives many equal scores, and their order decides which box is kept. */
static int by_score(const void *first, const void *second)
{
    const candidate *a = first, *b = second;

    if (a->detection.score != b->detection.score)
        return a->detection.score > b->detection.score ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static ptq_status decode(decoder *self, ptq_arena *arena, ptq_detections *found, ptq_error *err)
{
    ptq_detections best;

    PTQ_TRY(add_rows(self, err));
    if (!self->candidates.count)
        return PTQ_OK;
    qsort(self->candidates.items, self->candidates.count, sizeof(candidate), by_score);
    best.count = PTQ_MIN(self->candidates.count, (size_t)MOST_CANDIDATES);
    PTQ_NEW(best.items, &self->work, best.count, err);
    for (size_t i = 0; i < best.count; i++)
        best.items[i] = self->candidates.items[i].detection;
    ptq_suppress(&best, self->detector->nms_iou, self->query.most);
    PTQ_TRY_MEMORY(
        found->items = ptq_arena_copy(arena, best.items, best.count * sizeof *best.items), err);
    found->count = found->capacity = best.count;
    return PTQ_OK;
}

ptq_status ptq_detect(const ptq_detector_run *run, ptq_detection_query query, ptq_arena *arena,
                      ptq_detections *found, ptq_error *err)
{
    decoder self = {run->detector, run->batch, .query = query};

    *found = (ptq_detections){0};
    for (ptq_column_role role = 0; role < PTQ_COLUMN_ROLES; role++) {
        const ptq_columns *columns = &run->detector->layout.of[role];

        self.cells[role] = ptq_cells_of(columns, &run->outputs[query.model][columns->table.output]);
    }

    const ptq_status status = decode(&self, arena, found, err);
    ptq_arena_free(&self.work);
    return status;
}
