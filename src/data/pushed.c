#include "data/pushed.h"

#include "data/cast.h"
#include "data/label_csv.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What a segment holds of one input. */
typedef struct column {
    ptq_tensor sample; /* the type and shape of each, without data */
    ptq_samples_cut cut;
    size_t step;     /* rows in a sample; 0 where all the samples share one array */
    uint64_t offset; /* in the input's spill buffer */
} column;

/* Batches in a row that are alike. So the list does not grow with their number, and the rows of one
 * batch can fill a sample together with those of the next. */
typedef struct ptq_segment {
    column *columns;
    size_t primary; /* the input whose rows are counted */
    size_t rows, labels_per_row;
    size_t first; /* sample */
} segment;

/* A batch that fits the model. */
typedef struct bound_batch {
    segment segment;
    ptq_tensor *tensors; /* for each input */
    ptq_tensor labels;   /* int64; without data where there are none */
    bool even;           /* all the arrays that are cut have as many rows */
} bound_batch;

static size_t step_of(const segment *s)
{
    return s->columns[s->primary].step ? s->columns[s->primary].step : s->rows;
}

static size_t samples_in(const segment *s)
{
    return s->columns[s->primary].step ? s->rows / step_of(s) : 1;
}

static const char *name_at(const ptq_pushed *pushed, const ptq_pushed_array *batch, size_t index)
{
    if (batch[index].name)
        return batch[index].name;
    if (index < pushed->inputs->count)
        return pushed->inputs->items[index]->name;
    return index == pushed->inputs->count ? pushed->labels_name : NULL;
}

/* Describes the tensors as a file's arrays, each with its index for an `entry`. */
static ptq_status list_arrays(const ptq_pushed *pushed, const ptq_pushed_array *batch, size_t count,
                              ptq_arena *work, ptq_arrays *arrays, ptq_error *err)
{
    const char *place = ptq_arena_printf(work, "%s, batch %zu", pushed->name, pushed->batches);

    PTQ_TRY_MEMORY(place, err);
    for (size_t i = 0; i < count; i++) {
        const ptq_tensor *tensor = &batch[i].tensor;
        const ptq_array array = {.path = place,
                                 .name = name_at(pushed, batch, i),
                                 .size = ptq_tensor_bytes(tensor),
                                 .header = {.type = tensor->type, .shape = tensor->shape},
                                 .entry = i};

        if (array.name)
            PTQ_PUSH(*arrays, work, err, array);
    }
    if (!arrays->count)
        return ptq_fail(err, PTQ_ERR_DATA, "%s: it holds no arrays; give one for each input",
                        place);
    return PTQ_OK;
}

/* One label for each row, or where a row is a whole input, for each of its own rows. */
static bool labels_fit(size_t count, const segment *s)
{
    const column *primary = &s->columns[s->primary];

    return count == s->rows || (primary->cut == PTQ_CUT_ROWS && primary->sample.shape.rank &&
                                count == s->rows * (size_t)primary->sample.shape.dims[0]);
}

static ptq_status bind_labels(const ptq_tensor *labels, ptq_arena *work, bound_batch *bound,
                              ptq_error *err)
{
    const size_t count = ptq_tensor_count(labels);

    if (!labels_fit(count, &bound->segment))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "its shape %s is not one label for each of %zu rows; if it is one-hot, "
                        "give its arg-max",
                        ptq_shape_print(&labels->shape).text, bound->segment.rows);
    bound->segment.labels_per_row = count / PTQ_MAX(bound->segment.rows, 1);
    return ptq_labels_load(labels, work, &bound->labels, err);
}

static ptq_status bind(const ptq_pushed *pushed, const ptq_pushed_array *batch, size_t count,
                       ptq_arena *work, bound_batch *bound, ptq_error *err)
{
    segment *s = &bound->segment;
    ptq_arrays arrays = {0};
    ptq_feeding feeding;

    PTQ_TRY(list_arrays(pushed, batch, count, work, &arrays, err));
    PTQ_TRY(ptq_feeds_bind(&arrays, pushed->inputs, false, work, &feeding, err));
    *s = (segment){.primary = (size_t)(feeding.primary - feeding.feeds),
                   .rows = ptq_rows_count(&feeding.primary->array),
                   .first = pushed->count};
    PTQ_NEW(s->columns, work, pushed->inputs->count, err);
    PTQ_NEW(bound->tensors, work, pushed->inputs->count, err);
    bound->even = true;
    for (size_t i = 0; i < pushed->inputs->count; i++) {
        const ptq_feed *feed = &feeding.feeds[i];

        bound->tensors[i] = batch[feed->array.entry].tensor;
        bound->even &= !feed->step || ptq_rows_count(&feed->array) == s->rows;
        s->columns[i] = (column){{.type = bound->tensors[i].type, .shape = ptq_feed_shape(feed)},
                                 feed->cut,
                                 feed->step,
                                 ptq_spill_buffer_size(&pushed->spills[i])};
    }

    const ptq_array *labels = ptq_arrays_find(&arrays, pushed->labels_name);
    if (pushed->batches && !labels == pushed->has_labels)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it has %s labels, unlike the first; give them in every batch",
                        arrays.items->path, labels ? "some" : "no");
    if (!labels)
        return PTQ_OK;
    return ptq_array_locate(labels, bind_labels(&batch[labels->entry].tensor, work, bound, err),
                            err);
}

/* Whether a scalar, such as a sample rate, is the one that the column holds. */
static bool repeats_scalar(const ptq_spill_buffer *spill, const column *earlier,
                           const ptq_tensor *tensor)
{
    uint64_t held;

    return tensor->shape.rank == 0 &&
           !ptq_spill_buffer_read(spill, earlier->offset, &held, ptq_tensor_bytes(tensor),
                                  &(ptq_error){0}) &&
           memcmp(&held, tensor->data, ptq_tensor_bytes(tensor)) == 0;
}

static bool continues(const ptq_pushed *pushed, const segment *last, const bound_batch *bound)
{
    const segment *next = &bound->segment;
    const size_t step = next->columns[next->primary].step;
    bool alike = step && last->labels_per_row == next->labels_per_row;

    for (size_t i = 0; alike && i < pushed->inputs->count; i++) {
        const column *a = &last->columns[i], *b = &next->columns[i];
        const uint64_t held = ptq_spill_buffer_size(&pushed->spills[i]) - a->offset;

        alike = a->sample.type == b->sample.type && a->cut == b->cut &&
                ptq_shape_equal(&a->sample.shape, &b->sample.shape) &&
                /* The inputs must stand at the same row, or later samples would pair up wrongly. */
                (b->step ? held * step == last->rows * ptq_tensor_bytes(&a->sample)
                         : repeats_scalar(&pushed->spills[i], a, &bound->tensors[i]));
    }
    return alike && (bound->even || last->rows % step == 0);
}

static ptq_status store(ptq_pushed *pushed, const bound_batch *bound, ptq_error *err)
{
    const size_t inputs = pushed->inputs->count, known = pushed->segments.count;
    const bool joins = known && continues(pushed, &pushed->segments.items[known - 1], bound);

    if (!joins) {
        segment started = bound->segment;

        started.rows = 0;
        started.columns = ptq_arena_copy(&pushed->arena, started.columns, inputs * sizeof(column));
        PTQ_TRY_MEMORY(started.columns, err);
        PTQ_PUSH(pushed->segments, &pushed->arena, err, started);
    }

    segment *last = &pushed->segments.items[pushed->segments.count - 1];
    pushed->broken = true;
    for (size_t i = 0; i < inputs; i++)
        if (!joins || last->columns[i].step)
            PTQ_TRY(
                ptq_spill_buffer_append(&pushed->spills[i], &bound->tensors[i], pushed->room, err));
    if (last->labels_per_row)
        PTQ_TRY(ptq_spill_buffer_append(&pushed->labels, &bound->labels, pushed->room, err));
    pushed->broken = false;
    pushed->has_labels = bound->labels.type == PTQ_I64;
    pushed->batches++;
    last->rows += bound->segment.rows;
    pushed->count = last->first + samples_in(last);
    return PTQ_OK;
}

static ptq_status refuse_broken(const ptq_pushed *pushed, ptq_error *err)
{
    if (!pushed->broken)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_USAGE, "%s: batch %zu could not be kept; open a new session",
                    pushed->name, pushed->batches);
}

ptq_status ptq_pushed_add(ptq_pushed *pushed, const ptq_pushed_array *batch, size_t count,
                          ptq_error *err)
{
    ptq_arena work = {0};
    bound_batch bound = {0};

    PTQ_TRY(refuse_broken(pushed, err));
    if (!pushed->inputs->count)
        return ptq_fail(err, PTQ_ERR_MODEL, "%s: the model has no inputs", pushed->name);
    if (!pushed->spills)
        PTQ_NEW(pushed->spills, &pushed->arena, pushed->inputs->count, err);

    ptq_status status = bind(pushed, batch, count, &work, &bound, err);
    if (status == PTQ_OK && (bound.segment.rows || samples_in(&bound.segment)))
        status = store(pushed, &bound, err);
    ptq_arena_free(&work);
    return status;
}

void ptq_pushed_free(ptq_pushed *pushed)
{
    for (size_t i = 0; pushed->spills && i < pushed->inputs->count; i++)
        ptq_spill_buffer_free(&pushed->spills[i]);
    ptq_spill_buffer_free(&pushed->labels);
    ptq_arena_free(&pushed->arena);
}

static ptq_status open_pushed(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    const ptq_pushed *pushed = spec->content;
    const segment *first = pushed->segments.items;

    PTQ_TRY(refuse_broken(pushed, err));
    if (!pushed->count)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: %zu rows are too few for the model's batch; give at least %zu",
                        pushed->name, first->rows, step_of(first));
    samples->state = (void *)pushed;
    samples->count = spec->limit ? PTQ_MIN(spec->limit, pushed->count) : pushed->count;
    samples->cut = first->columns[first->primary].cut;
    for (const segment *s = first; s < first + pushed->segments.count; s++)
        if (!spec->limit || s->first + samples_in(s) < spec->limit)
            samples->left_over += s->rows - samples_in(s) * step_of(s);
    return PTQ_OK;
}

static int by_sample(const void *key, const void *item)
{
    const size_t index = *(const size_t *)key;
    const segment *s = item;

    return index < s->first ? -1 : index >= s->first + samples_in(s);
}

/* Rows are counted over all the batches. */
static ptq_sample_place place_of_pushed(const ptq_samples *samples, size_t index)
{
    const ptq_pushed *pushed = samples->state;
    const segment *s = pushed->segments.items;
    size_t row = 0;

    for (; by_sample(&index, s) > 0; s++)
        row += s->rows;
    return ptq_place_of_rows(pushed->name, row + (index - s->first) * step_of(s), step_of(s));
}

static ptq_status read_pushed(const ptq_samples *samples, size_t index, ptq_arena *arena,
                              ptq_tensor *inputs, ptq_error *err)
{
    const ptq_pushed *pushed = samples->state;
    const segment *s =
        bsearch(&index, pushed->segments.items, pushed->segments.count, sizeof *s, by_sample);

    for (size_t i = 0; i < samples->inputs->count; i++) {
        const column *t = &s->columns[i];
        const ptq_value *input = samples->inputs->items[i];
        const size_t size = ptq_tensor_bytes(&t->sample);
        ptq_tensor stored = t->sample;

        PTQ_TRY(ptq_tensor_alloc(&stored, arena, err));
        PTQ_TRY(ptq_spill_buffer_read(&pushed->spills[i],
                                      t->offset + (t->step ? (index - s->first) * size : 0),
                                      stored.data, size, err));
        PTQ_TRY_AT(ptq_cast(&stored, input->type, arena, &inputs[i], err), err,
                   "sample %zu (%s): input '%s'", index, place_of_pushed(samples, index).text,
                   input->name);
    }
    return PTQ_OK;
}

static ptq_status read_csv(const ptq_pushed *pushed, const char *path, ptq_arena *arena,
                           int64_t **classes, ptq_error *err)
{
    ptq_label_rows rows;
    size_t wanted = 0;

    if (access(path, F_OK) != 0)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: no batch has the labels '%s', and %s is no file; give them after the "
                        "inputs or under that name",
                        pushed->name, pushed->labels_name, path);
    PTQ_TRY(ptq_label_csv_read(path, arena, &rows, err));
    for (size_t i = 0; i < pushed->segments.count; i++)
        wanted += pushed->segments.items[i].rows;
    PTQ_TRY_AT(ptq_label_rows_check_count(&rows, wanted, "row", pushed->name, err), err, "%s",
               path);
    PTQ_NEW(*classes, arena, wanted, err);
    for (size_t i = 0; i < wanted; i++)
        (*classes)[i] = rows.items[i].label;
    return PTQ_OK;
}

static ptq_status pushed_labels(const ptq_samples *samples, const char *name, const char *path,
                                ptq_arena *arena, ptq_labels *labels, ptq_error *err)
{
    const ptq_pushed *pushed = samples->state;
    const size_t size = ptq_spill_buffer_size(&pushed->labels);
    int64_t *classes;
    size_t *first;

    (void)name;
    PTQ_NEW(first, arena, pushed->count + 1, err);
    PTQ_NEW(classes, arena, size / sizeof *classes, err);
    PTQ_TRY(pushed->has_labels ? ptq_spill_buffer_read(&pushed->labels, 0, classes, size, err)
                               : read_csv(pushed, path, arena, &classes, err));

    /* The labels of rows that were left over are closed up. */
    const int64_t *from = classes;
    for (size_t i = 0; i < pushed->segments.count; i++) {
        const segment *s = &pushed->segments.items[i];
        const size_t per_row = PTQ_MAX(s->labels_per_row, 1), each = step_of(s) * per_row;

        memmove(classes + first[s->first], from, samples_in(s) * each * sizeof *classes);
        for (size_t sample = s->first; sample < s->first + samples_in(s); sample++)
            first[sample + 1] = first[sample] + each;
        from += s->rows * per_row;
    }
    *labels = (ptq_labels){classes, .first = first};
    return PTQ_OK;
}

const ptq_sample_source ptq_pushed_source = {
    .open = open_pushed,
    .read = read_pushed,
    .place = place_of_pushed,
    .labels = pushed_labels,
};
