/* A job whose samples the caller pushes, batch by batch, in place of a file.
 *
 * The result has the same bytes as from a file of those batches joined along axis 0, at every
 * effort. The session keeps a copy of them: in memory up to the config's `memory_mib`, and beyond
 * that in nameless files in $TMPDIR. One thread at a time may use it, with any context. */
#ifndef PTQ_SESSION_H
#define PTQ_SESSION_H

#include <ptq/jobs.h>
#include <ptq/specs.h>

PTQ_BEGIN_PUBLIC

typedef struct ptq_session ptq_session;

/* Pushed samples replace that key of the config; without any, the key stands. */
typedef enum ptq_purpose {
    PTQ_FOR_CALIBRATION = 0, /* calibration.data */
    PTQ_FOR_CHECK = 1        /* check.data */
} ptq_purpose;

/* Reads the config's `model`. The config must outlive the session, unchanged. */
ptq_status ptq_session_open(ptq_context *context, const ptq_config *config, ptq_session **session);

/* The model's inputs and outputs. They hold as long as the session. */
const ptq_specs *ptq_session_specs(const ptq_session *session);

/* Adds a batch: an array for each input, bound and cut into samples as the arrays of an .npz are.
 * The labels are the array that check.labels names, and any other is ignored. An array without a
 * name feeds the input at its own index, and just past the inputs it is the labels. Batches may
 * differ in size and shape. One that does not fit is refused, and changes nothing. The inputs that
 * calibration.state or calibration.constants lists do not count. */
ptq_status ptq_session_push(ptq_context *context, ptq_session *session, ptq_purpose purpose,
                            const ptq_view *arrays, size_t count);

/* False once calibration.samples is reached, from when on further batches would be ignored. */
bool ptq_session_wants_more(const ptq_session *session, ptq_purpose purpose);

/* ptq_run on what was pushed. The session may take more batches afterwards, and finish again. */
ptq_status ptq_session_finish(ptq_context *context, const ptq_session *session,
                              const ptq_job_options *options, ptq_report **report);

/* ptq_check on what was pushed. */
ptq_status ptq_session_check(ptq_context *context, const ptq_session *session,
                             const ptq_job_options *options, ptq_report **report);

/* NULL is fine. */
void ptq_session_free(ptq_session *session);

PTQ_END_PUBLIC

#endif
