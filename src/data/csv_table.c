#include "data/label_csv.h"

#include <csv.h>
#include <strings.h>

typedef struct table_builder {
    ptq_arena *arena;
    ptq_csv_table *table;
    PTQ_LIST(ptq_csv_cell) cells; /* of the row being read */
    size_t column, line, quoted_lines;
    bool after_return;
    ptq_status status;
    ptq_error *err;
} table_builder;

/* By the last line that has any, since a title may hold another. Where semicolons or tabs separate,
 * commas are text and need no quotes. */
static uint8_t find_separator(ptq_bytes text)
{
    uint8_t separator = ',';
    bool quoted = false, settled = false;

    for (const uint8_t *at = text.data; at < text.data + text.size; at++) {
        quoted ^= *at == '"';
        if (quoted)
            continue;
        if (*at == '\n' || *at == '\r') {
            settled = false;
        } else if (!settled && (*at == ',' || *at == ';' || *at == '\t')) {
            separator = *at;
            settled = *at != ',';
        }
    }
    return separator;
}

static ptq_status add_cell(table_builder *self, const char *text, size_t size)
{
    const ptq_csv_cell cell = {ptq_arena_text(self->arena, text, size), self->column};

    PTQ_TRY_MEMORY(cell.text, self->err);
    PTQ_PUSH(self->cells, self->arena, self->err, cell);
    for (size_t i = 0; i < size; i++)
        self->quoted_lines += text[i] == '\n';
    return PTQ_OK;
}

static void on_field(void *text, size_t size, void *builder)
{
    table_builder *self = builder;

    if (size && self->status == PTQ_OK)
        self->status = add_cell(self, text, size);
    self->column++;
}

static ptq_status add_row(table_builder *self)
{
    const size_t count = self->cells.count;
    const ptq_csv_row row = {
        ptq_arena_copy(self->arena, self->cells.items, count * sizeof *row.cells), count,
        self->line};

    PTQ_TRY_MEMORY(row.cells, self->err);
    PTQ_PUSH(*self->table, self->arena, self->err, row);
    return PTQ_OK;
}

static void on_line_end(int character, void *builder)
{
    table_builder *self = builder;
    const bool ends_crlf = self->after_return && character == '\n' && !self->column;

    if (self->cells.count && self->status == PTQ_OK)
        self->status = add_row(self);
    self->line += self->quoted_lines + !ends_crlf;
    self->after_return = character == '\r';
    self->cells.count = self->column = self->quoted_lines = 0;
}

ptq_status ptq_csv_parse_as(ptq_bytes text, ptq_csv_dialect dialect, ptq_arena *arena,
                            ptq_csv_table *table, ptq_error *err)
{
    table_builder builder = {.arena = arena, .table = table, .line = 1, .err = err};
    struct csv_parser parser;

    *table = (ptq_csv_table){0};
    csv_init(&parser, CSV_REPALL_NL | (dialect.is_strict ? CSV_STRICT | CSV_STRICT_FINI : 0));
    csv_set_delim(&parser, dialect.separator);
    csv_set_quote(&parser, dialect.quote);
    /* It grows a field's buffer by this much at a time. */
    csv_set_blk_size(&parser, PTQ_MAX(text.size / 16, 128));

    const bool whole =
        csv_parse(&parser, text.data, text.size, on_field, on_line_end, &builder) == text.size &&
        csv_fini(&parser, on_field, on_line_end, &builder) == 0;
    const bool is_malformed = csv_error(&parser) == CSV_EPARSE;
    csv_free(&parser);
    if (is_malformed && builder.status == PTQ_OK)
        return ptq_fail(err, PTQ_ERR_DATA, "line %zu: a quote is out of place", builder.line);
    return whole ? builder.status : ptq_no_memory(err);
}

ptq_status ptq_csv_parse(ptq_bytes text, ptq_arena *arena, ptq_csv_table *table, ptq_error *err)
{
    return ptq_csv_parse_as(text, (ptq_csv_dialect){find_separator(text), '"', false}, arena, table,
                            err);
}

char *ptq_csv_text_at(const ptq_csv_row *row, size_t column)
{
    for (size_t i = 0; i < row->count; i++)
        if (row->cells[i].column == column)
            return row->cells[i].text;
    return NULL;
}

size_t ptq_csv_find_column(const ptq_csv_row *row, const char *const *headings)
{
    for (; *headings; headings++)
        for (size_t i = 0; i < row->count; i++)
            if (strcasecmp(row->cells[i].text, *headings) == 0)
                return row->cells[i].column;
    return SIZE_MAX;
}
