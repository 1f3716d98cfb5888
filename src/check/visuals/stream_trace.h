/* A streaming model's error over time, in few enough points for a chart. */
#ifndef PTQ_CHECK_VISUALS_STREAM_TRACE_H
#define PTQ_CHECK_VISUALS_STREAM_TRACE_H

#include "check/compare.h"

/* Of a run of checked samples. */
typedef struct ptq_trace_point {
    uint64_t step;             /* the first one's index */
    double mean_db, lowest_db; /* of their own SQNRs */
    uint64_t wrong_decisions;
    const char *worst; /* the place of the lowest */
    bool restarts;     /* the state went back to zeros since the last point */
} ptq_trace_point;

typedef struct ptq_stream_trace {
    const char *output;
    PTQ_LIST(ptq_trace_point) points;
} ptq_stream_trace;

typedef PTQ_LIST(ptq_stream_trace) ptq_stream_traces;

/* For the first few outputs other than the states. */
ptq_status ptq_trace_streams(const ptq_trial *trial, const ptq_comparison *comparison,
                             ptq_arena *arena, ptq_stream_traces *traces, ptq_error *err);

#endif
