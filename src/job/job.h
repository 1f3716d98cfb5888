/* The jobs behind `quantize run` and `quantize check`. */
#ifndef PTQ_JOB_JOB_H
#define PTQ_JOB_JOB_H

#include "config/options.h"
#include "exec/program.h"
#include "report/report.h"

/* Each fills a zeroed report, whose arena the caller frees whatever the status, and writes the
 * report files. A missed requirement is PTQ_OK, with `passed` false. */
ptq_status ptq_job_quantize(const ptq_engine *engine, const ptq_options *options, bool dry_run,
                            ptq_report *report, ptq_error *err);
ptq_status ptq_job_check(const ptq_engine *engine, const ptq_options *options, bool dry_run,
                         ptq_report *report, ptq_error *err);

#endif
