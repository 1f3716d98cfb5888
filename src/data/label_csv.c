#include "data/label_csv.h"

#include "base/files/mapping.h"
#include "base/limits.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define NO_COLUMN SIZE_MAX

typedef struct label_layout {
    size_t first_row;
    size_t label, file; /* columns */
    size_t headed;      /* how many columns have headings, or lie before one */
    bool guesses_file;
} label_layout;

static bool is_class(double value)
{
    return value >= 0 && value <= INT32_MAX && value == floor(value);
}

/* NAN for anything else. The host program's own locale may have a decimal comma. */
static double number_in(const char *field, locale_t numbers)
{
    char *end;
    const double value = strtod_l(field, &end, numbers);

    return *field && !*end ? value : NAN;
}

static const ptq_csv_cell *last_cell(const ptq_csv_row *row)
{
    return &row->cells[row->count - 1];
}

/* False unless the row heads a column as the labels. */
static bool read_headings(const ptq_csv_row *row, label_layout *layout)
{
    static const char *const of_labels[] = {"label", "labels", NULL};
    static const char *const of_files[] = {"file", "filename", "file_name", "path", "image", NULL};
    const size_t label = ptq_csv_find_column(row, of_labels),
                 file = ptq_csv_find_column(row, of_files);

    if (label == NO_COLUMN)
        return false;
    *layout = (label_layout){.label = label,
                             .file = file,
                             .headed = last_cell(row)->column + 1,
                             .guesses_file = file == NO_COLUMN};
    return true;
}

static ptq_status not_a_class(const ptq_csv_row *row, const char *text, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_DATA,
                    "line %zu: '%.80s' is not a class; give the index of the right output, a whole "
                    "number from 0",
                    row->line, text);
}

/* Titles may come above the headings. Without headings that we know, the labels start at the first
 * row that ends in a number. Should a row above it be a mistyped label, their count shows it. */
static ptq_status find_layout(const ptq_csv_table *table, locale_t numbers, label_layout *layout,
                              ptq_error *err)
{
    size_t first = 0;

    while (first < table->count && !read_headings(&table->items[first], layout))
        first++;
    /* A title can look like a heading. */
    while (first + 1 < table->count && read_headings(&table->items[first + 1], layout))
        first++;
    if (first < table->count) {
        layout->first_row = first + 1;
        return PTQ_OK;
    }
    for (first = 0; first < table->count; first++) {
        const ptq_csv_row *row = &table->items[first];

        if (!isnan(number_in(last_cell(row)->text, numbers))) {
            *layout = (label_layout){.first_row = first,
                                     .label = last_cell(row)->column,
                                     .file = row->count > 1 ? row->cells[0].column : NO_COLUMN};
            return PTQ_OK;
        }
    }
    if (!table->count)
        return PTQ_OK;
    return not_a_class(&table->items[first - 1], last_cell(&table->items[first - 1])->text, err);
}

/* The first other column that is not empty. It may have no heading, as the index that pandas
 * writes. */
static size_t guess_file_column(const ptq_csv_row *row, const label_layout *layout)
{
    for (const ptq_csv_cell *cell = row->cells; cell <= last_cell(row); cell++)
        if (cell->column != layout->label && cell->column < layout->headed)
            return cell->column;
    return NO_COLUMN;
}

static bool has_stray_cell(const ptq_csv_row *row, const label_layout *layout)
{
    for (const ptq_csv_cell *cell = row->cells; cell <= last_cell(row); cell++)
        if (cell->column >= layout->headed && cell->column != layout->label &&
            cell->column != layout->file)
            return true;
    return false;
}

static const char *with_slashes(char *path)
{
    if (!path)
        return "";
    for (char *at = strchr(path, '\\'); at; at = strchr(at, '\\'))
        *at = '/';
    return path;
}

static ptq_status add_row(const ptq_csv_row *row, const label_layout *layout, locale_t numbers,
                          ptq_arena *arena, ptq_label_rows *rows, ptq_error *err)
{
    const char *label = ptq_csv_text_at(row, layout->label);
    const char *file =
        layout->file == NO_COLUMN ? NULL : with_slashes(ptq_csv_text_at(row, layout->file));

    if (has_stray_cell(row, layout))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "line %zu: it has %zu columns; write every row as `label` or as "
                        "`file,label`, or head the columns with those names",
                        row->line, last_cell(row)->column + 1);
    if (!label)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "line %zu: the label in column %zu is empty; fill in the index of the "
                        "right output, a whole number from 0",
                        row->line, layout->label + 1);

    const double value = number_in(label, numbers);
    if (!is_class(value))
        return not_a_class(row, label, err);
    PTQ_PUSH(*rows, arena, err,
             (ptq_label_row){file, (int64_t)value, row->line,
                             .is_doubtful = file && layout->guesses_file && !strpbrk(file, "./")});
    return PTQ_OK;
}

static ptq_status read_rows(const ptq_csv_table *table, locale_t numbers, ptq_arena *arena,
                            ptq_label_rows *rows, ptq_error *err)
{
    label_layout layout = {0};

    PTQ_TRY(find_layout(table, numbers, &layout, err));
    if (layout.first_row == table->count)
        return ptq_fail(err, PTQ_ERR_DATA, "it has no labels; give a row for each sample");
    if (layout.guesses_file)
        layout.file = guess_file_column(&table->items[layout.first_row], &layout);
    for (size_t i = layout.first_row; i < table->count; i++)
        PTQ_TRY(add_row(&table->items[i], &layout, numbers, arena, rows, err));
    return PTQ_OK;
}

static ptq_status parse_file(ptq_bytes file, ptq_arena *arena, ptq_label_rows *rows, ptq_error *err)
{
    ptq_csv_table table;

    if (file.size > PTQ_MOST_LABEL_BYTES)
        return ptq_fail(err, PTQ_ERR_DATA, "%zu bytes are too many for labels; check the path",
                        file.size);
    if (memchr(file.data, 0, file.size))
        return ptq_fail(err, PTQ_ERR_DATA, "it is not UTF-8 text; save it as a UTF-8 CSV file");
    PTQ_TRY(ptq_csv_parse(ptq_after_byte_order_mark(file), arena, &table, err));

    locale_t numbers = newlocale(LC_NUMERIC_MASK, "C", NULL);
    PTQ_TRY_MEMORY(numbers, err);

    const ptq_status status = read_rows(&table, numbers, arena, rows, err);
    freelocale(numbers);
    return status;
}

ptq_status ptq_labels_load(const ptq_tensor *labels, ptq_arena *arena, ptq_tensor *classes,
                           ptq_error *err)
{
    for (size_t i = 0, count = ptq_tensor_count(labels); i < count; i++)
        if (!is_class(ptq_tensor_real(labels, i)))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "label %zu is %g, which is not a class; give the index of the right "
                            "output, a whole number from 0",
                            i, ptq_tensor_real(labels, i));
    return ptq_tensor_load(labels, PTQ_I64, arena, classes, err);
}

ptq_status ptq_label_rows_check_count(const ptq_label_rows *rows, size_t wanted, const char *item,
                                      const char *source, ptq_error *err)
{
    if (rows->count == wanted)
        return PTQ_OK;
    return ptq_fail(
        err, PTQ_ERR_DATA,
        "it has %zu labels, from line %zu on, for the %zu %ss of %s; give one for each %s",
        rows->count, rows->items[0].line, wanted, item, source, item);
}

ptq_status ptq_label_csv_read(const char *path, ptq_arena *arena, ptq_label_rows *rows,
                              ptq_error *err)
{
    ptq_bytes file;

    *rows = (ptq_label_rows){0};
    PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
    const ptq_status status = parse_file(file, arena, rows, err);
    ptq_file_unmap(&file);
    PTQ_TRY_AT(status, err, "%s", path);
    return PTQ_OK;
}
