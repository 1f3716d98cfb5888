/* The ZIP archive of associated files that may follow a model. */
#ifndef PTQ_FORMATS_TFLITE_ARCHIVE_H
#define PTQ_FORMATS_TFLITE_ARCHIVE_H

#include "base/arena.h"

/* A copy of the archive that ends `file`, with its offsets right for starting at `position`.
 * Empty where there is none. */
ptq_status ptq_tflite_move_archive(ptq_bytes file, size_t position, ptq_arena *arena,
                                   ptq_bytes *archive, ptq_error *err);

#endif
