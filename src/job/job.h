/* The jobs behind `quantize run`, `check`, `calibrate` and `merge`. */
#ifndef PTQ_JOB_JOB_H
#define PTQ_JOB_JOB_H

#include "calibration/ledger.h"
#include "config/options.h"
#include "exec/program.h"
#include "formats/model.h"
#include "report/report.h"

/* Each fills a zeroed report, whose arena the caller frees whatever the status, and writes the
 * report files. A missed requirement is PTQ_OK, with `passed` false. */
ptq_status ptq_job_quantize(const ptq_engine *engine, const ptq_options *options, bool dry_run,
                            ptq_report *report, ptq_error *err);
ptq_status ptq_job_check(const ptq_engine *engine, const ptq_options *options, bool dry_run,
                         ptq_report *report, ptq_error *err);

/* Fails where the job lacks a path, or would write over one of its own files. */
ptq_status ptq_job_check_paths(const ptq_options *options, ptq_error *err);

/* The same for the files that the model names. */
ptq_status ptq_job_spare_external_data(const ptq_options *options, const ptq_model *model,
                                       ptq_arena *arena, ptq_error *err);

/* Both of those, for the file that takes the output's place after a miss. */
ptq_status ptq_job_check_rejected_path(const ptq_options *options, const ptq_model *model,
                                       const char *path, ptq_arena *arena, ptq_error *err);

/* Writes a shard's statistics to `path`. The report gets the warnings alone. */
ptq_status ptq_job_calibrate(const ptq_engine *engine, const ptq_options *options, ptq_shard shard,
                             const char *path, bool dry_run, ptq_report *report, ptq_error *err);
ptq_status ptq_job_merge(const char *const *paths, size_t count, const char *output, bool dry_run,
                         ptq_error *err);

#endif
