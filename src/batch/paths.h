#ifndef PTQ_BATCH_PATHS_H
#define PTQ_BATCH_PATHS_H

#include "base/arena.h"

/* One spelling for all the paths that lead to a place, whether or not a file is there yet. NULL
 * when memory runs out. */
const char *ptq_path_resolve(const char *path, ptq_arena *arena);

/* In any case. */
bool ptq_path_has_extension(const char *path, const char *extension);

#endif
