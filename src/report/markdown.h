/* A summary for a pull request, in GitHub's and GitLab's Markdown. */
#ifndef PTQ_REPORT_MARKDOWN_H
#define PTQ_REPORT_MARKDOWN_H

#include "report/outcome.h"

ptq_status ptq_outcomes_markdown(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                                 ptq_error *err);
ptq_status ptq_report_markdown(const ptq_report *report, ptq_buffer *out, ptq_error *err);

#endif
