/* A config as its jobs: one, or with a `matrix` one for each combination. */
#ifndef PTQ_BATCH_MATRIX_H
#define PTQ_BATCH_MATRIX_H

#include "config/document.h"
#include "config/options.h"

typedef struct ptq_axis {
    const char *name;
    ptq_entries choices; /* each by its label */
    bool sets_key;       /* its choices are values of the key `name`, and not parts of a config */
} ptq_axis;

/* Set the document's `origin` and `has_lines`. Free the document whatever the status. */
typedef struct ptq_job_matrix {
    ptq_document document;
    const char *source; /* the config's file, or NULL where its paths start at the working folder */
    PTQ_LIST(ptq_axis) axes;
    size_t job_count;
} ptq_job_matrix;

ptq_status ptq_matrix_parse(ptq_job_matrix *matrix, ptq_bytes text, ptq_error *err);

bool ptq_matrix_has_axis(const ptq_job_matrix *matrix, const char *name);

/* As "resnet, int4"; NULL when memory runs out. The last axis varies fastest. */
const char *ptq_matrix_job_labels(const ptq_job_matrix *matrix, size_t job, ptq_arena *arena);

/* Onto default options. After a failure they hold the paths that could be read, so that the job
 * can write its error into its reports. */
ptq_status ptq_matrix_job_options(ptq_job_matrix *matrix, size_t job, ptq_options *options,
                                  ptq_error *err);

/* Those paths, for a config that ptq_matrix_parse refused. */
ptq_status ptq_matrix_broken_options(ptq_job_matrix *matrix, ptq_options *options, ptq_error *err);

#endif
