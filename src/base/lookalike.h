/* What people are often handed in place of the file that they wanted. */
#ifndef PTQ_BASE_LOOKALIKE_H
#define PTQ_BASE_LOOKALIKE_H

#include "base/error.h"
#include "base/sizes.h"

/* Fails with `blame`, saying what to do, for what a download leaves when it goes wrong: an empty
 * file, a Git LFS pointer, or a server's page. */
ptq_status ptq_refuse_failed_download(ptq_bytes file, ptq_status blame, ptq_error *err);

/* For a file that a reader does not know: what it is, as "a gzip file", or NULL. */
const char *ptq_lookalike(ptq_bytes file);

#endif
