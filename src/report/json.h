#ifndef PTQ_REPORT_JSON_H
#define PTQ_REPORT_JSON_H

#include "base/buffer.h"
#include "report/report.h"

/* That of docs/report.schema.json. It rises only if a field goes or changes its meaning. */
enum { PTQ_REPORT_SCHEMA_VERSION = 1 };

/* Appends the report as the JSON that docs/report.md describes. */
ptq_status ptq_report_json(const ptq_report *report, ptq_buffer *out, ptq_error *err);

#endif
