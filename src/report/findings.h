/* What every form of a report says in the same way. */
#ifndef PTQ_REPORT_FINDINGS_H
#define PTQ_REPORT_FINDINGS_H

#include "base/buffer.h"
#include "report/report.h"

/* One word, such as PASSED. */
const char *ptq_report_verdict(const ptq_report *report);

/* NAN where none was measured. */
double ptq_report_lowest_sqnr(const ptq_report *report);

enum { PTQ_WORST_LAYERS = 5 };

/* The layers that are most to blame, the worst first. Gives their number. */
size_t ptq_report_worst_layers(const ptq_report *report,
                               const ptq_layer_report *worst[PTQ_WORST_LAYERS]);

/* These two append text without control characters, the second as a line of YAML. */
void ptq_requirement_describe(const ptq_requirement_report *requirement, ptq_buffer *out);
void ptq_rule_describe(const ptq_rule_report *rule, ptq_buffer *out);

#endif
