/* A digest of all that a calibration pass depends on, so that targets share the statistics exactly
 * where each would measure the same. It goes by what is run, and not by the settings: a target may
 * rewrite the graph, and fixing its shapes may change how the samples are read. */
#ifndef PTQ_BATCH_PASS_DIGEST_H
#define PTQ_BATCH_PASS_DIGEST_H

#include "job/cache_hooks.h"

/* Adds to `digest`, and reads every sample for that. Fills the empty `tensors` with the names of
 * the pass's statistics. Two passes with one digest differ at most in integer tensors that follow
 * from shapes, of which there is nothing to measure. */
ptq_status ptq_pass_digest(const ptq_float_pass *pass, ptq_digest *digest,
                           ptq_named_statistics *tensors, ptq_error *err);

#endif
