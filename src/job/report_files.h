#ifndef PTQ_JOB_REPORT_FILES_H
#define PTQ_JOB_REPORT_FILES_H

#include "config/options.h"
#include "report/report.h"

/* Writes each file that the options name under `report`, from the report alone: a job that comes
 * from the cache has nothing else. */
ptq_status ptq_report_files_write(const ptq_options *options, const ptq_report *report,
                                  ptq_error *err);

#endif
