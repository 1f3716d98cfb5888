/* The files that a job's options name under `report`, and publishing them with its model. */
#ifndef PTQ_JOB_REPORT_FILES_H
#define PTQ_JOB_REPORT_FILES_H

#include "base/files/output.h"
#include "job/guard.h"
#include "report/outcome.h"

/* The reports, and any staged model with its C array. A job that comes from the cache has nothing
 * but the report and that model. */
ptq_status ptq_result_files_publish(const ptq_options *options, ptq_report *report,
                                    ptq_staging *model, ptq_error *err);

/* Removes those of an earlier run, as far as the guard allows. */
void ptq_report_files_remove(const ptq_guard *guard, const ptq_options *options);

/* Puts the outcome's error in their place. A file that cannot be written stays absent, so that the
 * job's own error is the one that is shown. */
void ptq_report_files_fail(const ptq_guard *guard, const ptq_options *options,
                           const ptq_outcome *outcome);

/* Nothing for a NULL path. */
ptq_status ptq_report_file_write(const char *path, ptq_outcomes_renderer render,
                                 const ptq_outcome *outcomes, size_t count, ptq_error *err);

#endif
