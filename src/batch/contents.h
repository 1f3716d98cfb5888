/* Digests of what files hold. Each file is read once, and again only when it has been touched. */
#ifndef PTQ_BATCH_CONTENTS_H
#define PTQ_BATCH_CONTENTS_H

#include "base/digest.h"
#include "base/names.h"
#include "base/pool.h"

/* A zeroed one knows no file. */
typedef struct ptq_contents {
    ptq_arena arena;
    ptq_names known;
    ptq_pool *pool; /* says when to stop; may be NULL */
} ptq_contents;

/* Adds a file's content, or the names and contents of all that is not hidden in a folder, or that
 * there is nothing at `path`. */
ptq_status ptq_contents_add(ptq_contents *contents, const char *path, ptq_digest *digest,
                            ptq_error *err);

#endif
