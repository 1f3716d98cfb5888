#include "data/label_csv.h"

#include "base/limits.h"
#include "base/lookalike.h"
#include "base/mapping.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_COLUMNS = 64 }; /* later ones are counted, but not looked at */

typedef struct csv_reader {
    char *at; /* fields are cut out of the text in place */
    char separator;
    size_t line;
    locale_t numbers; /* the host program's own locale may have a decimal comma */
} csv_reader;

typedef struct csv_row {
    const char *fields[MOST_COLUMNS];
    size_t count; /* up to the last field that is not empty */
    size_t line;
} csv_row;

typedef struct csv_columns {
    size_t count; /* 0 until they are known */
    size_t label, file;
    bool guesses_file;
} csv_columns;

/* Where semicolons or tabs separate, commas are text and need no quotes. */
static char find_separator(const char *text)
{
    bool quoted = false;

    for (; *text; text++) {
        quoted ^= *text == '"';
        if (!quoted && (*text == ';' || *text == '\t'))
            return *text;
    }
    return ',';
}

/* Returns the character that ended the field. */
static char next_field(csv_reader *reader, const char **field)
{
    char *from = reader->at + strspn(reader->at, " ");
    char *const start = from, *to = from;

    for (bool quoted = false; *from; from++) {
        if (!quoted && (*from == reader->separator || *from == '\r' || *from == '\n'))
            break;
        reader->line += *from == '\n';
        if (*from != '"')
            *to++ = *from == '\\' ? '/' : *from;
        else if (quoted && from[1] == '"')
            *to++ = *from++;
        else
            quoted = !quoted;
    }
    const char end = *from;
    reader->at = from + (end != 0) + (end == '\r' && from[1] == '\n');
    while (to > start && to[-1] == ' ')
        to--;
    *to = 0;
    *field = start;
    return end;
}

static csv_row next_row(csv_reader *reader)
{
    csv_row row = {.line = ++reader->line};
    char end = reader->separator;

    for (size_t column = 0; end == reader->separator; column++) {
        const char *field;

        end = next_field(reader, &field);
        if (column < MOST_COLUMNS)
            row.fields[column] = field;
        if (*field)
            row.count = column + 1;
    }
    return row;
}

/* NAN for anything else. */
static double number_in(const csv_reader *reader, const char *field)
{
    char *end;
    const double value = strtod_l(field, &end, reader->numbers);

    return *field && !*end ? value : NAN;
}

static const char *field_at(const csv_row *row, size_t column)
{
    return column < PTQ_MIN(row->count, MOST_COLUMNS) ? row->fields[column] : "";
}

/* By the first of the headings that is there. The row's count of columns when none is. */
static size_t find_column(const csv_row *row, const char *const *headings)
{
    for (; *headings; headings++)
        for (size_t column = 0; column < row->count; column++)
            if (strcasecmp(field_at(row, column), *headings) == 0)
                return column;
    return row->count;
}

/* False unless the row heads a column as the labels. */
static bool read_headings(const csv_row *row, csv_columns *columns)
{
    static const char *const of_labels[] = {"label", "labels", NULL};
    static const char *const of_files[] = {"file", "filename", "file_name", "path", "image", NULL};
    const size_t label = find_column(row, of_labels), file = find_column(row, of_files);

    if (label == row->count)
        return false;
    *columns = (csv_columns){row->count, label, file < row->count ? file : label == 0,
                             .guesses_file = file == row->count};
    return true;
}

static ptq_status not_a_class(const csv_row *row, size_t column, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_DATA,
                    "line %zu: '%.80s' is not a class; give the index of the right output, a whole "
                    "number from 0",
                    row->line, field_at(row, column));
}

static ptq_status add_row(const csv_reader *reader, const csv_row *row, csv_columns columns,
                          ptq_arena *arena, ptq_label_rows *rows, ptq_error *err)
{
    const double value = number_in(reader, field_at(row, columns.label));
    const char *file = columns.count > 1 ? field_at(row, columns.file) : NULL;

    if (row->count > columns.count)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "line %zu: it has %zu columns; write every row as `label` or as "
                        "`file,label`, or head the columns with those names",
                        row->line, row->count);
    if (!ptq_is_class(value))
        return not_a_class(row, columns.label, err);
    PTQ_PUSH(*rows, arena, err,
             (ptq_label_row){file, (int64_t)value, row->line,
                             .is_doubtful = file && columns.guesses_file && !strpbrk(file, "./")});
    return PTQ_OK;
}

/* Without headings that we know, the labels start at the first row that ends in a number. Should
 * a row above it be a mistyped label, their count shows it. */
static ptq_status parse_rows(csv_reader *reader, ptq_arena *arena, ptq_label_rows *rows,
                             ptq_error *err)
{
    csv_columns columns = {0};
    csv_row skipped = {0};

    while (*reader->at) {
        const csv_row row = next_row(reader);

        if (!row.count || (!rows->count && read_headings(&row, &columns)))
            continue;
        if (!columns.count && !isnan(number_in(reader, field_at(&row, row.count - 1))))
            columns = (csv_columns){.count = row.count > 1 ? 2 : 1, .label = row.count > 1};
        if (columns.count)
            PTQ_TRY(add_row(reader, &row, columns, arena, rows, err));
        else
            skipped = row;
    }
    if (rows->count)
        return PTQ_OK;
    if (skipped.count && !columns.count)
        return not_a_class(&skipped, skipped.count - 1, err);
    return ptq_fail(err, PTQ_ERR_DATA, "it has no labels; give a row for each sample");
}

static ptq_status check_text(ptq_bytes file, ptq_error *err)
{
    const char *kind = ptq_lookalike(file);

    if (file.size > PTQ_MOST_LABEL_BYTES)
        return ptq_fail(err, PTQ_ERR_DATA, "%zu bytes are too many for labels; check the path",
                        file.size);
    if (memchr(file.data, 0, file.size))
        return ptq_fail(err, PTQ_ERR_DATA, "it is %s%snot UTF-8 text; save it as a UTF-8 CSV file",
                        kind ? kind : "", kind ? ", " : "");
    return file.size ? ptq_refuse_failed_download(file, PTQ_ERR_DATA, err) : PTQ_OK;
}

static ptq_status parse_file(ptq_bytes file, ptq_arena *arena, ptq_label_rows *rows, ptq_error *err)
{
    const ptq_bytes text = ptq_after_byte_order_mark(file);
    csv_reader reader = {0};

    PTQ_TRY(check_text(file, err));
    reader.at = ptq_arena_text(arena, (const char *)text.data, text.size);
    PTQ_TRY_MEMORY(reader.at, err);
    reader.separator = find_separator(reader.at);
    reader.numbers = newlocale(LC_NUMERIC_MASK, "C", NULL);
    PTQ_TRY_MEMORY(reader.numbers, err);

    const ptq_status status = parse_rows(&reader, arena, rows, err);
    freelocale(reader.numbers);
    return status;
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
