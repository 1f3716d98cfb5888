/* The report for a person at a terminal. */
#ifndef PTQ_REPORT_SUMMARY_H
#define PTQ_REPORT_SUMMARY_H

#include "base/buffer.h"
#include "report/report.h"

/* About a screen, ending with size and accuracy before and after. */
ptq_status ptq_report_summary(const ptq_report *report, ptq_buffer *out, ptq_error *err);

/* One line, for a list of jobs. */
ptq_status ptq_report_line(const ptq_report *report, ptq_buffer *out, ptq_error *err);

#endif
