/* How each job of a batch ended, and that as a table. */
#ifndef PTQ_REPORT_OUTCOME_H
#define PTQ_REPORT_OUTCOME_H

#include "base/buffer.h"
#include "report/report.h"
#include "report/text.h"

/* With neither a report nor an error, the job has not run. */
typedef struct ptq_outcome {
    const char *name;
    const ptq_report *report; /* NULL for a job that failed */
    ptq_status status;
    const char *error;
} ptq_outcome;

/* Of the layers that have weights, as "int8+int4"; "-" where there are none. */
typedef struct ptq_outcome_types {
    ptq_figure weights, activations;
} ptq_outcome_types;

ptq_outcome_types ptq_outcome_list_types(const ptq_outcome *outcome);

typedef struct ptq_outcome_tally {
    size_t passed, missed, failed, waiting;
    double seconds;
} ptq_outcome_tally;

ptq_outcome_tally ptq_outcomes_tally(const ptq_outcome *outcomes, size_t count);

typedef ptq_status (*ptq_outcomes_renderer)(const ptq_outcome *outcomes, size_t count,
                                            ptq_buffer *out, ptq_error *err);

/* A row for each job, then the line. */
ptq_status ptq_outcomes_table(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                              ptq_error *err);
ptq_status ptq_outcomes_line(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                             ptq_error *err);

#endif
