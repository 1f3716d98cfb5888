#include "data/folder.h"

#include "base/limits.h"
#include "base/output.h"

#include <errno.h>
#include <fts.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static ptq_status cannot_list(const char *path, int cause, ptq_error *err)
{
    if (cause == ENOMEM)
        return ptq_no_memory(err);
    return ptq_fail(err, PTQ_ERR_DATA, "%s: cannot list it: %s; check its permissions", path,
                    strerror(cause));
}

static ptq_status add_path(ptq_paths *paths, const char *path, ptq_arena *arena, ptq_error *err)
{
    const char *copy = ptq_arena_text(arena, path, strlen(path));

    PTQ_TRY_MEMORY(copy, err);
    PTQ_PUSH(*paths, arena, err, copy);
    return PTQ_OK;
}

static ptq_status add_entry(const FTSENT *entry, ptq_arena *arena, ptq_folder *folder,
                            ptq_error *err)
{
    if (entry->fts_level == 1)
        folder->prefix = (size_t)entry->fts_pathlen - entry->fts_namelen;
    switch (entry->fts_info) {
    case FTS_D:
        return entry->fts_level == 1 ? add_path(&folder->subfolders, entry->fts_path, arena, err)
                                     : PTQ_OK;
    case FTS_DP:
    case FTS_DC:
        return PTQ_OK;
    case FTS_DNR:
    case FTS_ERR:
        return cannot_list(entry->fts_path, entry->fts_errno, err);
    default:
        return add_path(&folder->files, entry->fts_path, arena, err);
    }
}

static ptq_status walk(FTS *tree, const char *path, bool deep, ptq_arena *arena, ptq_folder *folder,
                       ptq_error *err)
{
    for (size_t seen = 0; seen < PTQ_MOST_FOLDER_ENTRIES; seen++) {
        errno = 0;
        FTSENT *entry = fts_read(tree);
        if (!entry)
            return errno ? cannot_list(path, errno, err) : PTQ_OK;

        const bool hidden = entry->fts_level && entry->fts_name[0] == '.';
        if (entry->fts_info == FTS_D && entry->fts_level && (hidden || !deep))
            fts_set(tree, entry, FTS_SKIP);
        if (!hidden)
            PTQ_TRY(add_entry(entry, arena, folder, err));
    }
    return ptq_fail(err, PTQ_ERR_DATA,
                    "%s: it holds more than %d files and folders; name the folder of the samples",
                    path, PTQ_MOST_FOLDER_ENTRIES);
}

ptq_status ptq_folder_list(const char *path, bool deep, ptq_arena *arena, ptq_folder *folder,
                           ptq_error *err)
{
    *folder = (ptq_folder){0};
    if (!ptq_is_folder(path)) {
        folder->prefix = (size_t)(ptq_path_name(path) - path);
        return add_path(&folder->files, path, arena, err);
    }
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!tree)
        return cannot_list(path, errno, err);
    const ptq_status status = walk(tree, path, deep, arena, folder, err);
    fts_close(tree);
    return status;
}

bool ptq_is_folder(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');

    return dot && strcasecmp(dot + 1, extension) == 0;
}

bool ptq_is_array_path(const char *path)
{
    return has_extension(path, "npy") || has_extension(path, "npz");
}

bool ptq_is_image_path(const char *path)
{
    return has_extension(path, "jpg") || has_extension(path, "jpeg") ||
           has_extension(path, "jfif") || has_extension(path, "png");
}
