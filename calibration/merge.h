/* Adding statistics up. It is exact, so neither the split nor the order shows in the result. */
#ifndef PTQ_CALIBRATION_MERGE_H
#define PTQ_CALIBRATION_MERGE_H

#include "calibration/named_statistics.h"

/* Keeps the rows with the lowest keys. `sample` has room for all that its capacity admits. */
void ptq_row_sample_merge(ptq_row_sample *sample, const ptq_row_sample *other);

/* `stats` is zeroed, or has the same channels as `other`. What it lacks is made in `arena`. Its
 * `logits`, if any, are left with no room to observe more. */
ptq_status ptq_tensor_stats_merge(ptq_tensor_stats *stats, const ptq_tensor_stats *other,
                                  ptq_arena *arena, ptq_error *err);

/* Adds copies of the tensors of `other`, by name. The provenance is the caller's business. */
ptq_status ptq_named_statistics_merge(ptq_named_statistics *named,
                                      const ptq_named_statistics *other, ptq_error *err);

/* Merges the files into `named`, which is empty, one at a time. A model's shards must be of one
 * model and data set, and none may repeat a sample. Some may be missing. */
ptq_status ptq_named_statistics_merge_files(ptq_named_statistics *named, const char *const *paths,
                                            size_t count, ptq_error *err);

/* Fails unless a model's statistics are of all its samples. */
ptq_status ptq_named_statistics_require_whole(const ptq_named_statistics *named, ptq_error *err);

/* Adds one without statistics where there is none. The search starts at `likely_place`. */
ptq_status ptq_named_statistics_entry(ptq_named_statistics *named, const char *name,
                                      size_t likely_place, ptq_observed_tensor **entry,
                                      ptq_error *err);

#endif
