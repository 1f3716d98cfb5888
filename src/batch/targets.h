/* From options with a list of targets to those of one target, with its own paths. */
#ifndef PTQ_BATCH_TARGETS_H
#define PTQ_BATCH_TARGETS_H

#include "config/keys.h"

/* How many jobs the options make: 1, unless `target` is a list. */
size_t ptq_options_target_count(const ptq_options *options);

/* A copy for the target at `index`, which points into `options` and `arena` and owns nothing.
 * `{target}` in a path becomes its name. For one of several targets, an output without that gets
 * the name before its extension. */
ptq_status ptq_options_for_target(const ptq_options *options, size_t index, ptq_arena *arena,
                                  ptq_options *own, ptq_error *err);

/* Refuses a list, with `remedy` as the advice. */
ptq_status ptq_options_require_one_target(const ptq_options *options, const char *remedy,
                                          ptq_error *err);

#endif
