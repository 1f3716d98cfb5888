/* Statistics by tensor name, apart from any graph: what a statistics file holds. docs/shards.md
 * gives the format. */
#ifndef PTQ_CALIBRATION_NAMED_STATISTICS_H
#define PTQ_CALIBRATION_NAMED_STATISTICS_H

#include "base/buffer.h"
#include "base/digest.h"
#include "calibration/statistics.h"

/* Part `index` of `count` equal parts of the samples. The whole is 0 of 1. */
typedef struct ptq_shard {
    uint32_t index, count;
} ptq_shard;

/* The samples from the start of one shard up to the start of another. The end of all is 1 of 1. */
typedef struct ptq_span {
    ptq_shard from, to;
} ptq_span;

/* By where they start, as fractions of the samples. */
static inline int ptq_shard_compare(ptq_shard a, ptq_shard b)
{
    const uint64_t left = (uint64_t)a.index * b.count, right = (uint64_t)b.index * a.count;

    return (left > right) - (left < right);
}

/* What the statistics are of. All but `samples` are zero for tensors that no model of ours gave. */
typedef struct ptq_provenance {
    ptq_digest model;   /* its files */
    ptq_digest running; /* the settings that change what the float model computes */
    ptq_digest data;    /* the first sample; zero where it could not be read */
    uint64_t samples;   /* of all the shards together */
    ptq_shard shard;
} ptq_provenance;

typedef struct ptq_observed_tensor {
    const char *name;
    ptq_tensor_stats *stats; /* NULL or not `observed` where no sample gave it float values */
} ptq_observed_tensor;

typedef PTQ_LIST(ptq_observed_tensor) ptq_observed_tensors;

/* A zeroed one is empty. Whatever a function's status, the caller frees the arena. */
typedef struct ptq_named_statistics {
    ptq_arena arena;
    ptq_provenance provenance;
    /* Where only some shards were merged: their samples, in order. `shard` is then 1 of 1. */
    PTQ_LIST(ptq_span) spans;
    ptq_observed_tensors entries; /* no name comes twice */
} ptq_named_statistics;

/* Lists the statistics of `graph`, which must outlive `named`. */
ptq_status ptq_named_statistics_list(ptq_named_statistics *named, const ptq_statistics *statistics,
                                     const ptq_graph *graph, ptq_error *err);

/* Fills empty statistics, made for `graph`. `named` must hold every tensor that they want. */
ptq_status ptq_named_statistics_fill(const ptq_named_statistics *named, ptq_statistics *statistics,
                                     const ptq_graph *graph, ptq_error *err);

/* Fills an empty buffer with the file. */
ptq_status ptq_named_statistics_encode(const ptq_named_statistics *named, ptq_buffer *out,
                                       ptq_error *err);
ptq_status ptq_named_statistics_save(const ptq_named_statistics *named, const char *path,
                                     ptq_error *err);

/* `named` starts empty, and keeps no pointer into the file. */
ptq_status ptq_named_statistics_decode(ptq_named_statistics *named, ptq_bytes file, ptq_error *err);
ptq_status ptq_named_statistics_load(ptq_named_statistics *named, const char *path, ptq_error *err);

#endif
