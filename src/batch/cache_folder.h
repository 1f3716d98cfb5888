/* The folder that holds a cache's entries. Each is one file that appears whole, so processes share
 * the folder without locks. */
#ifndef PTQ_BATCH_CACHE_FOLDER_H
#define PTQ_BATCH_CACHE_FOLDER_H

#include "base/arena.h"
#include "base/digest.h"

typedef struct ptq_cache_folder {
    const char *path;
    uint64_t most_bytes;
} ptq_cache_folder;

/* NULL when memory runs out. */
const char *ptq_cache_entry_path(const ptq_cache_folder *folder, ptq_digest key, ptq_arena *arena);

/* Maps an entry, which then counts as just used. False where there is none. */
bool ptq_cache_entry_map(const char *path, ptq_bytes *entry);

/* Makes the folder if need be, and removes the entries that were used longest ago until the rest
 * fit with `coming` more bytes. Fails for more than the whole folder may hold. */
ptq_status ptq_cache_make_room(const ptq_cache_folder *folder, uint64_t coming, ptq_error *err);

#endif
