/* A whole report as bytes, for the cache and for other processes. Only the build that wrote a
 * snapshot may read it. */
#ifndef PTQ_REPORT_SNAPSHOT_H
#define PTQ_REPORT_SNAPSHOT_H

#include "base/codec.h"
#include "report/report.h"

/* Fails, naming the place, where report.h has a member that snapshot.c does not list. */
ptq_status ptq_report_put(ptq_buffer *out, const ptq_report *report, ptq_error *err);

/* Into a zeroed report, whose arena the caller frees. Damage shows in the cursor. */
ptq_status ptq_report_take(ptq_cursor *in, ptq_report *report, ptq_error *err);

#endif
