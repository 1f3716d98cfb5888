#include "data/label_csv.h"

#include "base/mapping.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MOST_COLUMNS = 2 };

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
            *to++ = *from;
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
    csv_row row = {.fields = {"", ""}, .line = ++reader->line};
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

static bool names_labels(const char *field)
{
    return strcasecmp(field, "label") == 0 || strcasecmp(field, "labels") == 0;
}

static ptq_status not_a_class(const char *field, size_t line, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_DATA,
                    "line %zu: '%.80s' is not a class; give the index of the right output, a whole "
                    "number from 0",
                    line, field);
}

/* Rows above the first number are headings. Should one be a mistyped label, the count shows it. */
static ptq_status parse_rows(csv_reader *reader, ptq_arena *arena, ptq_label_rows *rows,
                             ptq_error *err)
{
    csv_row above = {0};
    bool label_first = false;

    while (*reader->at) {
        const csv_row row = next_row(reader);
        if (!row.count)
            continue;
        const bool has_file = row.count > 1;
        const char *label = row.fields[has_file && !label_first];
        const double value = number_in(reader, label);

        if (!rows->count && isnan(value)) {
            label_first = names_labels(row.fields[0]);
            above = row;
            continue;
        }
        if (row.count > MOST_COLUMNS || (rows->count && row.count != above.count) ||
            (label_first && row.count > above.count))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "line %zu: it has %zu column%s; write every row as `label`, or every "
                            "row as `file,label`",
                            row.line, row.count, has_file ? "s" : "");
        if (!ptq_is_class(value))
            return not_a_class(label, row.line, err);
        PTQ_PUSH(
            *rows, arena, err,
            (ptq_label_row){has_file ? row.fields[label_first] : NULL, (int64_t)value, row.line});
        above = row;
    }
    if (rows->count)
        return PTQ_OK;
    if (above.count)
        return not_a_class(above.fields[above.count > 1 && !label_first], above.line, err);
    return ptq_fail(err, PTQ_ERR_DATA, "it is empty; give a row for each sample");
}

static ptq_status parse_file(ptq_bytes file, ptq_arena *arena, ptq_label_rows *rows, ptq_error *err)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    csv_reader reader = {.at = ptq_arena_text(arena, (const char *)file.data, file.size)};

    PTQ_TRY_MEMORY(reader.at, err);
    if (strlen(reader.at) != file.size)
        return ptq_fail(err, PTQ_ERR_DATA, "it is not UTF-8 text; save it as a UTF-8 CSV file");
    if (strncmp(reader.at, byte_order_mark, strlen(byte_order_mark)) == 0)
        reader.at += strlen(byte_order_mark);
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
