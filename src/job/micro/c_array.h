/* The file that the key `c_array` names. */
#ifndef PTQ_JOB_MICRO_C_ARRAY_H
#define PTQ_JOB_MICRO_C_ARRAY_H

#include "base/files/output.h"
#include "formats/model.h"
#include "report/report.h"

/* Refuses, before any work is spent, a model or a path that cannot have one. */
ptq_status ptq_c_array_may_write(const ptq_options *options, const ptq_model *model,
                                 ptq_error *err);

/* Writes it for the model at `model_path`, to be published at `path`, and tells the report. */
ptq_status ptq_c_array_stage(const char *path, const char *model_path, ptq_report *report,
                             ptq_staging *staging, ptq_error *err);

/* After a miss, so that no firmware is built from an earlier job's. */
ptq_status ptq_c_array_remove(const char *path, ptq_error *err);

#endif
