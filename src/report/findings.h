/* What every form of a report says in the same way. */
#ifndef PTQ_REPORT_FINDINGS_H
#define PTQ_REPORT_FINDINGS_H

#include "base/buffer.h"
#include "report/report.h"

/* One word, such as PASSED. */
const char *ptq_report_verdict(const ptq_report *report);

/* Leaves out a stream's states. NAN where none was measured. */
double ptq_report_lowest_sqnr(const ptq_report *report);

/* The output, other than a state, with the lowest such figure. A share whose interval is too wide
 * to say anything does not count. NULL if there is none. */
const ptq_output_report *ptq_report_lowest(const ptq_report *report, ptq_output_figure figure);

/* Appends the figures of the output's own kind, if any were measured. */
void ptq_output_describe(const ptq_output_report *output, ptq_buffer *out);

/* Appends a line with both values and the drop, after `title`; nothing for a job without one. */
void ptq_user_metric_describe(const ptq_user_metric_report *metric, const char *title,
                              ptq_buffer *out);

/* Whether a warning says that the model is probably unusable. */
bool ptq_report_is_doubtful(const ptq_report *report);

enum { PTQ_WORST_LAYERS = 5 };

/* The indices of the layers that are most to blame, the worst first, where that was measured. For
 * an unchecked job, of those whose weights were rounded worst. Gives their number. */
size_t ptq_report_worst_layers(const ptq_report *report, size_t *worst, size_t most);

/* These two append text without control characters, the second as a line of YAML. */
void ptq_requirement_describe(const ptq_requirement_report *requirement, ptq_buffer *out);
void ptq_rule_describe(const ptq_rule_report *rule, ptq_buffer *out);

#endif
