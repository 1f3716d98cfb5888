/* The texts in files of plain text, JSON Lines or CSV. */
#ifndef PTQ_DATA_TEXT_DOCUMENTS_H
#define PTQ_DATA_TEXT_DOCUMENTS_H

#include "base/files/paths.h"

typedef struct ptq_line {
    const char *path;
    size_t number; /* from 1 */
} ptq_line;

typedef struct ptq_document {
    ptq_bytes texts[2]; /* UTF-8; the second has no data unless they are a pair */
    ptq_line line;      /* that it starts on */
    bool is_file;       /* its lines are those of the file */
    int64_t label;
} ptq_document;

typedef PTQ_LIST(ptq_document) ptq_documents;

/* What to take from the files. */
typedef struct ptq_selection {
    bool whole_files;  /* plain text is one document, and not one for each line or paragraph */
    const char *field; /* as text.field; may be NULL */
    const char *label; /* the field that holds each document's class; may be NULL */
} ptq_selection;

/* By the extension, in any case. */
bool ptq_is_text_path(const char *path);

/* The paths are not copied. */
ptq_status ptq_documents_read(const ptq_paths *files, const ptq_selection *selection,
                              ptq_arena *arena, ptq_documents *documents, ptq_error *err);

/* For the readers of each format */

typedef struct ptq_text_file {
    const char *path;
    ptq_bytes text; /* UTF-8 in `arena`, terminated, and with '\n' as the only line end */
    const ptq_selection *selection;
    const char *fields[2]; /* NULL where none is named */
    ptq_arena *arena;
    ptq_documents *documents;
} ptq_text_file;

ptq_status ptq_read_json_lines(const ptq_text_file *file, ptq_error *err);
ptq_status ptq_read_table(const ptq_text_file *file, ptq_error *err);

/* Takes the first line off `rest`, which is not empty, and gives it without its end. */
ptq_bytes ptq_take_line(ptq_bytes *rest);
bool ptq_is_blank(ptq_bytes text);

/* The fields that are looked for where none is named, best first. Ends with NULL. */
extern const char *const ptq_usual_text_fields[];

ptq_status ptq_not_a_label(const ptq_text_file *file, ptq_error *err);

#endif
