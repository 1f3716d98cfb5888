/* ptq, a post-training quantization engine. This header includes all the others.
 *
 * Every call that can fail takes a context, returns a ptq_status, and leaves a message for
 * ptq_context_error. Text that is passed in is copied where it is kept. The library has no global
 * state, and never prints or exits. It does set OpenBLAS to one thread, for the whole process. */
#ifndef PTQ_PTQ_H
#define PTQ_PTQ_H

#include <ptq/batch.h>
#include <ptq/config.h>
#include <ptq/context.h>
#include <ptq/estimator.h>
#include <ptq/fields.h>
#include <ptq/jobs.h>
#include <ptq/metric.h>
#include <ptq/observers.h>
#include <ptq/report.h>
#include <ptq/session.h>
#include <ptq/shards.h>
#include <ptq/specs.h>
#include <ptq/status.h>
#include <ptq/team.h>
#include <ptq/tensors.h>
#include <ptq/tokenizer.h>
#include <ptq/view.h>

#endif
