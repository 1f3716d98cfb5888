/* Nameless files in $TMPDIR, which go away with the process however that ends. */
#ifndef PTQ_BASE_FILES_TEMPORARY_H
#define PTQ_BASE_FILES_TEMPORARY_H

#include "base/error.h"
#include "base/sizes.h"

const char *ptq_scratch_folder(void);

/* The caller closes it. */
ptq_status ptq_temporary_open(int *descriptor, ptq_error *err);
ptq_status ptq_temporary_append(int descriptor, const void *data, size_t size, ptq_error *err);

/* The error for a write that has just failed, from errno. */
ptq_status ptq_temporary_failure(ptq_error *err);

#endif
