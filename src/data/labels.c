#include "base/files/output.h"
#include "data/annotations/annotations.h"
#include "data/label_csv.h"
#include "data/sample_files.h"

#include <string.h>
#include <unistd.h>

typedef PTQ_LIST(int64_t) class_list;

/* Collects the labels file by file, leaving out those of rows that no sample uses. */
typedef struct label_reader {
    const ptq_samples *samples;
    const ptq_file_list *files;
    ptq_arena *arena; /* for the result */
    ptq_arena work;
    ptq_scratch scratch;
    class_list classes;
    size_t *first;
} label_reader;

/* Labels for each row of a file's arrays. A row that is a whole input may hold a batch, and then
 * takes a label for each of its own rows, or else one for all. */
static size_t labels_per_row(const ptq_sample_file *file, bool by_inner_rows)
{
    const ptq_feed *feed = file->feeding.primary;
    const ptq_shape *shape = &feed->array.header.shape;

    return by_inner_rows && feed->cut == PTQ_CUT_ROWS && shape->rank > 1 ? (size_t)shape->dims[1]
                                                                         : 1;
}

static size_t labels_wanted(const ptq_sample_file *file, bool by_inner_rows)
{
    return ptq_rows_count(&file->feeding.primary->array) * labels_per_row(file, by_inner_rows);
}

static ptq_status add_file(label_reader *reader, const ptq_sample_file *file,
                           const int64_t *classes, size_t count, ptq_error *err)
{
    const ptq_feed *feed = file->feeding.primary;
    const bool by_inner_rows = count != labels_wanted(file, false);

    if (count != labels_wanted(file, by_inner_rows))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it has %zu labels for the %zu rows of %s; give one for each row", count,
                        labels_wanted(file, false), file->path);

    const size_t each = feed->step ? feed->step * labels_per_row(file, by_inner_rows) : count;
    for (size_t sample = 0; sample < file->used; sample++) {
        for (size_t i = 0; i < each; i++)
            PTQ_PUSH(reader->classes, reader->arena, err, classes[sample * each + i]);
        reader->first[file->first + sample + 1] = reader->classes.count;
    }
    return PTQ_OK;
}

static ptq_status check_array(const ptq_array *array, const ptq_sample_file *file, ptq_error *err)
{
    const ptq_shape *shape = &array->header.shape;

    if (array->problem)
        return ptq_fail(err, PTQ_ERR_DATA, "%s", array->problem);
    const size_t per_row = ptq_shape_span(shape, 1, shape->rank);
    if (per_row != 1 && per_row != labels_per_row(file, true))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "its shape %s is not one label for each row; if it is one-hot, save "
                        "array.argmax(-1)",
                        ptq_shape_print(shape).text);
    return PTQ_OK;
}

static ptq_status add_array(label_reader *reader, const ptq_sample_file *file, const char *name,
                            ptq_error *err)
{
    ptq_arena *work = &reader->work;
    ptq_arrays arrays;

    ptq_arena_free(work);
    PTQ_TRY(ptq_arrays_list(file->path, work, &arrays, err));
    const ptq_array *found = ptq_arrays_find(&arrays, name);
    if (!found)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it has no array '%s', only %s; save the labels under that name, or "
                        "give the path of a CSV file that exists",
                        file->path, name, ptq_arrays_print(&arrays).text);

    ptq_array array = *found;
    ptq_tensor values = {.type = PTQ_F64, .shape = array.header.shape}, classes;
    PTQ_TRY(ptq_array_locate(&array, check_array(&array, file, err), err));
    PTQ_TRY(ptq_array_verify(&array, err));
    PTQ_TRY(ptq_rows_prepare(&array, ptq_rows_count(&array), &reader->scratch, err));
    PTQ_TRY(ptq_rows_read(&array, 0, work, &values, err));
    PTQ_TRY(ptq_array_locate(&array, ptq_labels_load(&values, work, &classes, err), err));
    return ptq_array_locate(
        &array, add_file(reader, file, classes.data, ptq_tensor_count(&classes), err), err);
}

static ptq_status add_in_order(label_reader *reader, const ptq_label_rows *rows, ptq_error *err)
{
    const ptq_file_list *files = reader->files;
    size_t outer = 0, inner = 0;
    int64_t *classes;

    for (size_t i = 0; i < files->count; i++) {
        outer += labels_wanted(&files->items[i], false);
        inner += labels_wanted(&files->items[i], true);
    }
    if (rows->count != inner)
        PTQ_TRY(ptq_label_rows_check_count(rows, outer, "row", reader->samples->name, err));
    PTQ_NEW(classes, &reader->work, rows->count, err);
    for (size_t i = 0; i < rows->count; i++)
        classes[i] = rows->items[i].label;
    for (size_t i = 0; i < files->count; i++) {
        const size_t count = labels_wanted(&files->items[i], rows->count != outer);

        PTQ_TRY(add_file(reader, &files->items[i], classes, count, err));
        classes += count;
    }
    return PTQ_OK;
}

/* A row may name its file with any folder, and without the extension. */
static ptq_status add_by_name(label_reader *reader, const ptq_label_rows *rows, ptq_error *err)
{
    const ptq_file_list *files = reader->files;
    ptq_arena *work = &reader->work;
    ptq_names by_name = {0};
    class_list *shares; /* for each file */

    PTQ_NEW(shares, work, files->count, err);
    for (size_t i = 0; i < files->count; i++) {
        const char *name = ptq_path_name(files->items[i].path);
        const char *stem = ptq_arena_text(work, name, (size_t)(strrchr(name, '.') - name));

        PTQ_TRY_MEMORY(stem, err);
        PTQ_TRY(ptq_names_set(&by_name, work, stem, &shares[i], err));
        PTQ_TRY(ptq_names_set(&by_name, work, name, &shares[i], err));
    }
    if (rows->items[0].is_doubtful && !ptq_names_get(&by_name, rows->items[0].file))
        return add_in_order(reader, rows, err);
    for (const ptq_label_row *row = rows->items; row < rows->items + rows->count; row++) {
        class_list *share = ptq_names_get(&by_name, ptq_path_name(row->file));

        if (!share)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "line %zu: '%.200s' is not a file of samples in %s; correct it, or "
                            "give the labels alone, in name order",
                            row->line, row->file, reader->samples->name);
        PTQ_PUSH(*share, work, err, row->label);
    }
    for (size_t i = 0; i < files->count; i++)
        PTQ_TRY(add_file(reader, &files->items[i], shares[i].items, shares[i].count, err));
    return PTQ_OK;
}

static ptq_status add_labels(label_reader *reader, const char *name, const char *path,
                             ptq_error *err)
{
    const ptq_file_list *files = reader->files;
    ptq_arrays arrays;
    ptq_label_rows rows;

    PTQ_TRY(ptq_arrays_list(files->items[0].path, &reader->work, &arrays, err));
    if (ptq_arrays_find(&arrays, name)) {
        for (size_t i = 0; i < files->count; i++)
            PTQ_TRY(add_array(reader, &files->items[i], name, err));
        return PTQ_OK;
    }
    if (access(path, F_OK) != 0)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: there is no such file of labels, and %s has no array '%s', only %s; "
                        "name an array or a CSV file",
                        path, arrays.items[0].path, name, ptq_arrays_print(&arrays).text);
    if (ptq_is_annotations_path(path))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: labelled boxes go with a folder of images, but %s holds arrays; name "
                        "the images in check.data",
                        path, reader->samples->name);
    PTQ_TRY(ptq_label_csv_read(path, &reader->work, &rows, err));

    const bool has_names = rows.items[0].file && files->count > 1;
    PTQ_TRY_AT((has_names ? add_by_name : add_in_order)(reader, &rows, err), err, "%s", path);
    return PTQ_OK;
}

ptq_status ptq_files_labels(const ptq_samples *samples, const char *name, const char *path,
                            ptq_arena *arena, ptq_labels *labels, ptq_error *err)
{
    label_reader reader = {samples, ptq_files_of(samples), .arena = arena};

    PTQ_NEW(reader.first, arena, samples->count + 1, err);
    const ptq_status status = add_labels(&reader, name, path, err);
    ptq_arena_free(&reader.work);
    ptq_scratch_close(&reader.scratch);
    *labels = (ptq_labels){reader.classes.items, .first = reader.first};
    return status;
}
