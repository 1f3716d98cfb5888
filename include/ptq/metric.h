/* The caller's own metric, such as a word error rate, by which jobs judge a model. */
#ifndef PTQ_METRIC_H
#define PTQ_METRIC_H

#include <ptq/context.h>
#include <ptq/view.h>

PTQ_BEGIN_PUBLIC

/* One model's outputs on the checked samples, in their order. All of it holds only during the call.
 * Later versions may add fields. */
typedef struct ptq_metric_input {
    bool is_quantized;
    size_t sample_count, output_count;
    /* With PTQ_METRIC_FILE, the next four are NULL. */
    const int64_t *indices;   /* of each sample in its data, from 0 */
    const char *const *files; /* that each came from */
    const char *const *names; /* as in messages, such as "a.npz, row 5" */
    /* Output j of sample i is at i * output_count + j. They are row-major and have the float
     * model's names, and the codes of an integer interface are float32 again. */
    const ptq_view *outputs;
    const char *file; /* with that flag, an .npz in $TMPDIR that holds them; or else NULL */
} ptq_metric_input;

typedef struct ptq_metric_result {
    double value;       /* finite; higher is better, unless check.metric_better says otherwise */
    char message[1024]; /* why it failed */
} ptq_metric_result;

/* Any other status than PTQ_OK fails the job: PTQ_ERR_MEMORY, PTQ_ERR_IO and PTQ_ERR_CANCELLED as
 * themselves, and the rest as PTQ_ERR_DATA. */
typedef ptq_status (*ptq_metric_callback)(void *user, const ptq_metric_input *input,
                                          ptq_metric_result *result);

/* Gives the outputs as a file, for another program to read. */
#define PTQ_METRIC_FILE 1U

/* Each job that quantizes or checks calls it once for the float model, and then once for each file
 * that it checks; a dry run never does. It runs on the thread that called the job, and must not use
 * the context. NULL removes it. */
ptq_status ptq_context_set_metric(ptq_context *context, ptq_metric_callback callback, void *user,
                                  uint64_t flags);

PTQ_END_PUBLIC

#endif
