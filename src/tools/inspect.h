/* The job behind `quantize inspect`. */
#ifndef PTQ_TOOLS_INSPECT_H
#define PTQ_TOOLS_INSPECT_H

#include "base/buffer.h"
#include "config/options.h"
#include "exec/program.h"

ptq_status ptq_job_inspect(const ptq_engine *engine, const ptq_options *options, bool as_json,
                           ptq_buffer *out, ptq_error *err);

#endif
