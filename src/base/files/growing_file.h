/* A file that is written part by part, and read through mappings. A process may have only some
 * 65,000 mappings, so the parts share them: their number grows with the logarithm of the size. */
#ifndef PTQ_BASE_FILES_GROWING_FILE_H
#define PTQ_BASE_FILES_GROWING_FILE_H

#include "base/arena.h"
#include "base/error.h"
#include "base/sizes.h"

/* Starts zeroed. Whoever opens it sets the first two. */
typedef struct ptq_growing_file {
    int descriptor;   /* for reading and writing */
    const char *path; /* for messages; NULL until it is open */
    uint64_t end;     /* of the last part */
    uint64_t last_mapping_start;
    PTQ_LIST(ptq_bytes) mappings;
} ptq_growing_file;

typedef struct ptq_file_part {
    uint64_t offset;
    ptq_bytes bytes; /* aligned to PTQ_ALIGNMENT. Read only what the file holds */
} ptq_file_part;

/* Gives the next part its place, which follows from the sizes of those before it alone. */
ptq_status ptq_growing_file_add(ptq_growing_file *file, size_t size, ptq_arena *arena,
                                ptq_file_part *part, ptq_error *err);

/* False, with errno, where it fails. */
bool ptq_growing_file_write(const ptq_growing_file *file, uint64_t offset, ptq_bytes content);

/* Ends its mappings too. Safe on one that is not open. */
void ptq_growing_file_close(ptq_growing_file *file);

#endif
