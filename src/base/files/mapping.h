/* Input files, mapped read-only. */
#ifndef PTQ_BASE_FILES_MAPPING_H
#define PTQ_BASE_FILES_MAPPING_H

#include "base/error.h"
#include "base/sizes.h"

/* `blame` is the status for a file that is missing, unreadable or a folder. */
ptq_status ptq_file_map(const char *path, ptq_status blame, ptq_bytes *file, ptq_error *err);
/* Of an open file, from the start of a page. It shows what is written later, so it may reach beyond
 * the file's end. `path` is for messages. */
ptq_status ptq_file_map_range(int descriptor, const char *path, uint64_t start, size_t size,
                              ptq_bytes *range, ptq_error *err);
void ptq_file_unmap(ptq_bytes *file);

/* Lets the pages of a part of a mapped file leave memory. They stay readable. */
void ptq_file_release(ptq_bytes part);

/* Some editors start a UTF-8 file with one. */
ptq_bytes ptq_after_byte_order_mark(ptq_bytes text);

#endif
