/* CSV files, and labels in them: a row for each sample, `label` or `file,label`. */
#ifndef PTQ_DATA_LABEL_CSV_H
#define PTQ_DATA_LABEL_CSV_H

#include "tensor/tensor.h"

typedef struct ptq_csv_cell {
    char *text;
    size_t column;
} ptq_csv_cell;

typedef struct ptq_csv_row {
    const ptq_csv_cell *cells;
    size_t count; /* at least 1 */
    size_t line;
} ptq_csv_row;

typedef PTQ_LIST(ptq_csv_row) ptq_csv_table;

/* Commas, semicolons or tabs separate the columns. Empty cells and rows are left out. */
ptq_status ptq_csv_parse(ptq_bytes text, ptq_arena *arena, ptq_csv_table *table, ptq_error *err);

/* A separator or a quote of 0 is none. */
typedef struct ptq_csv_dialect {
    uint8_t separator, quote;
    bool is_strict; /* a quote out of place is PTQ_ERR_DATA */
} ptq_csv_dialect;

ptq_status ptq_csv_parse_as(ptq_bytes text, ptq_csv_dialect dialect, ptq_arena *arena,
                            ptq_csv_table *table, ptq_error *err);

/* NULL for an empty cell. */
char *ptq_csv_text_at(const ptq_csv_row *row, size_t column);

/* By the first of the headings that is there, in any case; or SIZE_MAX. They end with NULL. */
size_t ptq_csv_find_column(const ptq_csv_row *row, const char *const *headings);

typedef struct ptq_label_row {
    const char *file; /* with slashes, also from Windows; NULL without that column */
    int64_t label;
    size_t line;
    bool is_doubtful; /* neither its heading nor its text shows that `file` is not a remark */
} ptq_label_row;

typedef PTQ_LIST(ptq_label_row) ptq_label_rows;

/* Gives at least one row. */
ptq_status ptq_label_csv_read(const char *path, ptq_arena *arena, ptq_label_rows *rows,
                              ptq_error *err);

/* For rows that go by their order: fails unless there is one for each of the `wanted` items of
 * `source`. `item` is a noun, such as "row". */
ptq_status ptq_label_rows_check_count(const ptq_label_rows *rows, size_t wanted, const char *item,
                                      const char *source, ptq_error *err);

/* As int64. Fails unless each is a class. */
ptq_status ptq_labels_load(const ptq_tensor *labels, ptq_arena *arena, ptq_tensor *classes,
                           ptq_error *err);

#endif
