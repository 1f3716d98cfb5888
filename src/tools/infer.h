/* The job behind `quantize infer`. */
#ifndef PTQ_TOOLS_INFER_H
#define PTQ_TOOLS_INFER_H

#include "config/options.h"
#include "exec/program.h"
#include "report/report.h"

typedef struct ptq_infer_files {
    const char *data, *output;
} ptq_infer_files;

/* Of the zeroed report it fills the warnings alone. The caller frees its arena. */
ptq_status ptq_job_infer(const ptq_engine *engine, const ptq_options *options,
                         ptq_infer_files files, bool dry_run, ptq_report *report, ptq_error *err);

#endif
