/* The job behind `quantize init`. */
#ifndef PTQ_TOOLS_INIT_H
#define PTQ_TOOLS_INIT_H

#include "base/buffer.h"
#include "config/options.h"

/* Appends a starter config for the options' model. */
ptq_status ptq_job_init(const ptq_options *options, ptq_buffer *out, ptq_error *err);

#endif
