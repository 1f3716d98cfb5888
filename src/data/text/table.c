/* CSV and TSV: each row has a text in one column. */
#include "base/utf8.h"
#include "data/label_csv.h"
#include "data/text/documents.h"

#include <stdlib.h>

#define NO_COLUMN SIZE_MAX

/* The one that most of the first rows have outside quotes. */
static uint8_t find_separator(ptq_bytes rest)
{
    enum { LINES = 32 };
    static const uint8_t separators[] = {'\t', ';', ','};
    size_t lines_with[PTQ_COUNT(separators)] = {0}, lines = 0, best = 0;
    bool quoted = false;

    while (rest.size && lines < LINES) {
        bool seen[PTQ_COUNT(separators)] = {0}, is_blank = true;

        do {
            const ptq_bytes line = ptq_take_line(&rest);

            is_blank &= ptq_is_blank(line);
            for (size_t at = 0; at < line.size; at++) {
                quoted ^= line.data[at] == '"';
                for (size_t i = 0; i < PTQ_COUNT(separators); i++)
                    seen[i] |= !quoted && line.data[at] == separators[i];
            }
        } while (quoted && rest.size);
        lines += !is_blank;
        for (size_t i = 0; i < PTQ_COUNT(separators); i++)
            lines_with[i] += seen[i];
    }
    for (size_t i = 1; i < PTQ_COUNT(separators); i++)
        best = lines_with[i] > lines_with[best] ? i : best;
    /* A file of one column has none. */
    return 2 * lines_with[best] > lines ? separators[best] : 0;
}

/* Many TSV files quote nothing, which shows in quotation marks that CSV would not allow. */
static ptq_status parse(const ptq_text_file *file, ptq_arena *arena, ptq_csv_table *table,
                        ptq_error *err)
{
    ptq_csv_dialect dialect = {.quote = '"', .is_strict = true};

    dialect.separator =
        ptq_path_has_extension(file->path, ".tsv") ? '\t' : find_separator(file->text);

    const ptq_status status = ptq_csv_parse_as(file->text, dialect, arena, table, err);
    if (status != PTQ_ERR_DATA)
        return status;
    dialect.is_strict = false;
    dialect.quote = dialect.separator == '\t' ? 0 : '"';
    return ptq_csv_parse_as(file->text, dialect, arena, table, err);
}

static bool is_number(const char *text)
{
    return text && !text[strspn(text, "0123456789+-.,eE")] && strpbrk(text, "0123456789");
}

/* SIZE_MAX for anything but a whole number from 0 up. */
static size_t whole_number(const char *text)
{
    const size_t digits = text ? strspn(text, "0123456789") : 0;

    return digits && digits < 10 && (!text[digits] || strcmp(text + digits, ".0") == 0)
               ? strtoul(text, NULL, 10)
               : SIZE_MAX;
}

static bool has_number(const ptq_csv_row *row)
{
    for (size_t i = 0; i < row->count; i++)
        if (is_number(row->cells[i].text))
            return true;
    return false;
}

/* Without a heading that we know, they show where a word stands above a number. */
static bool has_word_above_number(const ptq_csv_table *table)
{
    return table->count > 1 && !has_number(&table->items[0]) && has_number(&table->items[1]);
}

/* The first with at least half as much text as any other. */
static size_t guess_column(const ptq_csv_table *table)
{
    enum { COLUMNS = 256 };
    size_t sizes[COLUMNS] = {0}, most = 0, column = 0;

    for (const ptq_csv_row *row = table->items; row < table->items + table->count; row++)
        for (const ptq_csv_cell *cell = row->cells; cell < row->cells + row->count; cell++)
            if (cell->column < COLUMNS && !is_number(cell->text)) {
                sizes[cell->column] += strlen(cell->text);
                most = PTQ_MAX(most, sizes[cell->column]);
            }
    while (2 * sizes[column] < most)
        column++;
    return column;
}

typedef struct layout {
    size_t texts[2], label; /* columns */
    bool has_headings;
} layout;

/* By its heading, or its number from 1. */
static ptq_status find_column(const ptq_csv_table *table, const char *name, size_t *column,
                              layout *found, ptq_error *err)
{
    *column =
        name ? ptq_csv_find_column(table->items, (const char *const[]){name, NULL}) : NO_COLUMN;
    if (*column != NO_COLUMN && !is_number(name))
        found->has_headings = true;
    else if (whole_number(name) && whole_number(name) != SIZE_MAX)
        *column = whole_number(name) - 1;
    else if (name)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "line %zu: no column has the heading '%.80s'; give a heading, such as "
                        "'%.40s', or a column's number from 1",
                        table->items->line, name, table->items->cells->text);
    return PTQ_OK;
}

/* Drops a title or the like above headings that we know. */
static void skip_to_headings(ptq_csv_table *table, const char *field)
{
    enum { MOST_ABOVE = 16 };
    const char *const named[] = {field, NULL};

    for (size_t i = 0; i <= MOST_ABOVE && i < table->count && !is_number(field); i++)
        if (ptq_csv_find_column(&table->items[i], field ? named : ptq_usual_text_fields) !=
                NO_COLUMN &&
            !has_number(&table->items[i])) {
            table->items += i;
            table->count -= i;
            return;
        }
}

static ptq_status find_layout(const ptq_text_file *file, const ptq_csv_table *table, layout *found,
                              ptq_error *err)
{
    const size_t usual = ptq_csv_find_column(table->items, ptq_usual_text_fields);

    found->has_headings = usual != NO_COLUMN || has_word_above_number(table);
    PTQ_TRY(find_column(table, file->fields[0], &found->texts[0], found, err));
    PTQ_TRY(find_column(table, file->fields[1], &found->texts[1], found, err));
    if (!file->fields[0])
        found->texts[0] = usual == NO_COLUMN ? guess_column(table) : usual;
    return find_column(table, file->selection->label, &found->label, found, err);
}

static ptq_status read_row(const ptq_text_file *file, const ptq_csv_row *row, const layout *columns,
                           ptq_error *err)
{
    const size_t label = whole_number(ptq_csv_text_at(row, columns->label));
    ptq_document document = {.line = {file->path, row->line}, .label = (int64_t)label};

    for (size_t i = 0; i < 2 && columns->texts[i] != NO_COLUMN; i++) {
        const char *text = ptq_csv_text_at(row, columns->texts[i]);

        if (!text || ptq_is_blank(ptq_bytes_of_text(text)))
            return PTQ_OK;
        PTQ_TRY_MEMORY(text = ptq_arena_text(file->arena, text, strlen(text)), err);
        document.texts[i] = ptq_bytes_of_text(text);
    }
    if (file->selection->label && label == SIZE_MAX)
        return ptq_not_a_label(file, err);
    PTQ_PUSH(*file->documents, file->arena, err, document);
    return PTQ_OK;
}

static ptq_status read_rows(const ptq_text_file *file, ptq_arena *work, ptq_error *err)
{
    ptq_csv_table table;
    layout columns;

    PTQ_TRY(parse(file, work, &table, err));
    if (!table.count)
        return PTQ_OK;
    skip_to_headings(&table, file->fields[0]);
    PTQ_TRY(find_layout(file, &table, &columns, err));
    for (size_t i = columns.has_headings; i < table.count; i++)
        PTQ_TRY_AT(read_row(file, &table.items[i], &columns, err), err, "line %zu",
                   table.items[i].line);
    return PTQ_OK;
}

ptq_status ptq_read_table(const ptq_text_file *file, ptq_error *err)
{
    ptq_arena work = {0};
    const ptq_status status = read_rows(file, &work, err);

    ptq_arena_free(&work);
    return status;
}
