#include "data/folder.h"

#include "base/limits.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The C library's walkers do not serve: nftw keeps no order, and fts crashes when memory runs out.
 */
typedef struct walk {
    bool deep;
    size_t seen;
    ptq_arena *arena;
    ptq_folder *found;
} walk;

/* The folders that lead to the one being read. */
typedef struct ancestry {
    const struct ancestry *parent;
    struct stat status;
} ancestry;

static bool is_cycle(const ancestry *here)
{
    for (const ancestry *above = here->parent; above; above = above->parent)
        if (above->status.st_dev == here->status.st_dev &&
            above->status.st_ino == here->status.st_ino)
            return true;
    return false;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* alphasort would go by the host program's locale. */
static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static const char *slash_after(const char *path)
{
    return path[strlen(path) - 1] == '/' ? "" : "/";
}

static ptq_status visit(walk *self, const char *path, const ancestry *parent, ptq_error *err)
{
    ancestry here = {.parent = parent};
    struct dirent **entries;

    if (stat(path, &here.status) != 0 || !S_ISDIR(here.status.st_mode)) {
        PTQ_PUSH(self->found->files, self->arena, err, path);
        return PTQ_OK;
    }
    if (is_cycle(&here))
        return PTQ_OK;
    if (parent && !parent->parent)
        PTQ_PUSH(self->found->subfolders, self->arena, err, path);
    if (parent && !self->deep)
        return PTQ_OK;

    const int count = scandir(path, &entries, is_visible, by_name);
    if (count < 0)
        return errno == ENOMEM
                   ? ptq_no_memory(err)
                   : ptq_fail(err, PTQ_ERR_DATA, "%s: cannot list it: %s; check its permissions",
                              path, strerror(errno));

    ptq_status status = PTQ_OK;
    if ((self->seen += (size_t)count) > PTQ_MOST_FOLDER_ENTRIES)
        status = ptq_fail(err, PTQ_ERR_DATA,
                          "%s: there are more than %d files and folders; name the folder of "
                          "the samples",
                          path, PTQ_MOST_FOLDER_ENTRIES);
    for (int i = 0; i < count; i++) {
        const char *inner =
            ptq_arena_printf(self->arena, "%s%s%s", path, slash_after(path), entries[i]->d_name);

        if (status == PTQ_OK)
            status = inner ? visit(self, inner, &here, err) : ptq_no_memory(err);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

ptq_status ptq_folder_list(const char *path, bool deep, ptq_arena *arena, ptq_folder *folder,
                           ptq_error *err)
{
    *folder = (ptq_folder){.prefix = ptq_is_folder(path) ? strlen(path) + strlen(slash_after(path))
                                                         : (size_t)(ptq_path_name(path) - path)};
    return visit(&(walk){.deep = deep, .arena = arena, .found = folder}, path, NULL, err);
}

size_t ptq_folder_count(const ptq_folder *folder, bool (*is_wanted)(const char *path))
{
    size_t count = 0;

    for (size_t i = 0; i < folder->files.count; i++)
        count += is_wanted(folder->files.items[i]);
    return count;
}

bool ptq_is_folder(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool ptq_is_array_path(const char *path)
{
    return ptq_path_has_extension(path, ".npy") || ptq_path_has_extension(path, ".npz");
}

bool ptq_is_audio_path(const char *path)
{
    return ptq_path_has_extension(path, ".wav") || ptq_path_has_extension(path, ".flac");
}

bool ptq_is_image_path(const char *path)
{
    return ptq_path_has_extension(path, ".jpg") || ptq_path_has_extension(path, ".jpeg") ||
           ptq_path_has_extension(path, ".jfif") || ptq_path_has_extension(path, ".png");
}
