/* The cache of results and statistics, and running a job through it. */
#ifndef PTQ_BATCH_CACHE_H
#define PTQ_BATCH_CACHE_H

#include "base/files/output.h"
#include "batch/job_keys.h"
#include "job/job.h"

/* Each entry is one file that appears whole, so processes share the folder without locks. */
typedef struct ptq_cache_folder {
    const char *path;
    uint64_t most_bytes; /* 0 for no cache */
} ptq_cache_folder;

/* A path that is cut short here is still too long for the system to take. */
typedef struct ptq_entry_path {
    char text[PATH_MAX + 1];
} ptq_entry_path;

ptq_entry_path ptq_cache_entry_path(const ptq_cache_folder *folder, ptq_digest key);

/* Maps an entry, which then counts as just used. False where there is none. */
bool ptq_cache_entry_map(const char *path, ptq_bytes *entry);

/* Makes the folder if need be, and removes the entries that were used longest ago until the rest
 * fit with `coming` more bytes. Fails for more than the whole folder may hold. */
ptq_status ptq_cache_make_room(const ptq_cache_folder *folder, uint64_t coming, ptq_error *err);

/* Keeps a finished job: its report, and the files that it publishes. */
ptq_status ptq_result_store(const ptq_cache_folder *folder, const ptq_job_keys *keys,
                            const ptq_options *options, const ptq_staging *staged,
                            const ptq_report *report, ptq_error *err);

/* Fills a zeroed report and stages the job's files, setting `report->cached`. Where the entry is
 * absent or damaged it does neither. Close the staging whatever the status. */
ptq_status ptq_result_restore(const ptq_cache_folder *folder, const ptq_job_keys *keys,
                              const ptq_options *options, ptq_staging *staging, ptq_report *report,
                              ptq_error *err);

/* No format has more targets than this. */
enum { PTQ_RECENT_STATISTICS = 4 };

/* The latest statistics of jobs for several targets, which share them without a folder too. */
typedef struct ptq_recent_statistics {
    ptq_digest keys[PTQ_RECENT_STATISTICS];
    ptq_buffer entries[PTQ_RECENT_STATISTICS];
    size_t oldest;
} ptq_recent_statistics;

/* Set the folder, and leave the rest zero. */
typedef struct ptq_cache {
    ptq_cache_folder folder;
    ptq_contents contents;
    /* Apart, so that the many tries of a search do not push a source's out. */
    ptq_recent_statistics of_sources, of_transforms;
    ptq_error trouble; /* set when a job's work cannot be kept */
} ptq_cache;

void ptq_cache_free(ptq_cache *cache);

/* As ptq_job_quantize, with the same files and the same report but for `cached` and `seconds`.
 * With `among_targets`, the job shares its statistics with those for other targets. */
ptq_status ptq_cache_quantize(ptq_cache *cache, const ptq_engine *engine,
                              const ptq_options *options, bool among_targets, ptq_report *report,
                              ptq_error *err);

#endif
