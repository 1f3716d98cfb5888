/* The figures of an earlier job, from its JSON report. */
#ifndef PTQ_REPORT_BASELINE_H
#define PTQ_REPORT_BASELINE_H

#include "report/report.h"

/* Fills in a zeroed report's size, accuracy, checked samples and outputs, and no more. The caller
 * frees its arena whatever the status. */
ptq_status ptq_baseline_read(const char *path, ptq_report *baseline, ptq_error *err);

/* `text` is such a file's. */
ptq_status ptq_baseline_parse(ptq_bytes text, ptq_report *baseline, ptq_error *err);

#endif
