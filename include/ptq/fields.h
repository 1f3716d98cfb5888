/* A report's figures, under the names of the JSON report, for programs without a JSON parser.
 *
 * Every function takes NULL for a field that is not there, so calls can be nested. */
#ifndef PTQ_FIELDS_H
#define PTQ_FIELDS_H

#include <ptq/report.h>

PTQ_BEGIN_PUBLIC

typedef struct ptq_field ptq_field;

/* Gives the whole report, which the caller frees with ptq_field_free. It outlives `report`, and
 * the fields and text within it hold as long as it does. */
ptq_status ptq_report_fields(ptq_context *context, const ptq_report *report, ptq_field **root);

/* What lies at a path such as "size.quantized_bytes" or "outputs.0.sqnr_db", or NULL. */
const ptq_field *ptq_field_find(const ptq_field *field, const char *path);

/* The length of a list; 0 for anything else. */
size_t ptq_field_count(const ptq_field *list);

/* An item of a list, or NULL past the last. */
const ptq_field *ptq_field_at(const ptq_field *list, size_t index);

/* A number, or 1 for true and 0 for false. NAN for anything else, such as a figure that was not
 * measured. */
double ptq_field_number(const ptq_field *field);

/* UTF-8 text; NULL for anything else. */
const char *ptq_field_text(const ptq_field *field);

/* For the root alone. NULL is fine. */
void ptq_field_free(ptq_field *root);

PTQ_END_PUBLIC

#endif
