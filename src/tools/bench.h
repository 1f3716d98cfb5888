/* The job behind `quantize bench`. */
#ifndef PTQ_TOOLS_BENCH_H
#define PTQ_TOOLS_BENCH_H

#include "base/buffer.h"
#include "config/options.h"
#include "exec/program.h"

/* Times the first sample at `data`, or made-up inputs for NULL, and appends the result. */
ptq_status ptq_job_bench(const ptq_engine *engine, const ptq_options *options, const char *data,
                         bool as_json, ptq_buffer *out, ptq_error *err);

#endif
