/* Where a job finds and leaves work that a later job can use. A memo's failures are its own: they
 * never fail the job. */
#ifndef PTQ_JOB_MEMO_H
#define PTQ_JOB_MEMO_H

#include "base/output.h"
#include "calibration/ledger.h"
#include "report/report.h"

typedef struct ptq_memo ptq_memo;

struct ptq_memo {
    /* `variant` stands for what only the job knows: its graph, and the samples that it holds back.
     * A ledger that is not found is left empty. */
    bool (*recall_statistics)(ptq_memo *memo, ptq_digest variant, ptq_ledger *ledger);
    void (*keep_statistics)(ptq_memo *memo, ptq_digest variant, const ptq_ledger *ledger);

    /* Just before the staged files are published. */
    void (*keep_result)(ptq_memo *memo, const ptq_staging *staging, const ptq_report *report);
};

#endif
