/* A detector often joins its boxes and its scores into one output. */
#ifndef PTQ_CHECK_KINDS_JOINED_SCORES_H
#define PTQ_CHECK_KINDS_JOINED_SCORES_H

#include "check/kinds/output_kinds.h"

/* Finds the scores in an output that joins probabilities with other values, and their axis. False
 * for any other output. */
bool ptq_find_joined_scores(const ptq_output_evidence *evidence, int *axis, ptq_score_slice *slice);

#endif
