#ifndef PTQ_REPORT_JUNIT_H
#define PTQ_REPORT_JUNIT_H

#include "report/outcome.h"

/* A test case for each job: a missed requirement is a failure, and a job that broke an error. */
ptq_status ptq_outcomes_junit(const ptq_outcome *outcomes, size_t count, ptq_buffer *out,
                              ptq_error *err);

#endif
