/* Where a job finds and leaves work that a later job can use. A cache's failures are its own: they
 * never fail the job. */
#ifndef PTQ_JOB_CACHE_HOOKS_H
#define PTQ_JOB_CACHE_HOOKS_H

#include "base/files/output.h"
#include "calibration/collect.h"
#include "calibration/named_statistics.h"
#include "report/report.h"

/* A pass over the samples that a job is about to make. */
typedef struct ptq_float_pass {
    ptq_collection collection;
    const ptq_graph *fused; /* which its program runs */
    const ptq_engine *engine;
    bool is_transformed; /* the graph is not the source's */
    /* Stands for what the settings do not show: the graph, and the samples that are held back. */
    ptq_digest variant;
} ptq_float_pass;

typedef struct ptq_cache_hooks ptq_cache_hooks;

struct ptq_cache_hooks {
    /* The job shares statistics with those for other targets. Only then is a transformed graph's
     * pass looked for. */
    bool among_targets;

    /* Leaves `named` empty where it has none. Fails only when the job is cancelled. */
    ptq_status (*find_statistics)(ptq_cache_hooks *hooks, const ptq_float_pass *pass,
                                  ptq_named_statistics *named, ptq_error *err);
    /* For the pass that it has just not found. */
    void (*keep_statistics)(ptq_cache_hooks *hooks, const ptq_float_pass *pass,
                            const ptq_named_statistics *named);

    /* Just before the staged files are published. */
    void (*keep_result)(ptq_cache_hooks *hooks, const ptq_staging *staging,
                        const ptq_report *report);
};

#endif
