#include "batch/paths.h"

#include "base/output.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* What exists is resolved by the system, and the rest step by step. */
const char *ptq_path_resolve(const char *path, ptq_arena *arena)
{
    char resolved[PATH_MAX];
    char *parent = ptq_arena_printf(arena, "%s", path), *copy = ptq_arena_printf(arena, "%s", path);

    if (!parent || !copy)
        return NULL;
    if (realpath(path, resolved))
        return ptq_arena_printf(arena, "%s", resolved);
    const char *above = dirname(parent), *name = basename(copy);
    if (strlen(path) >= PATH_MAX || strcmp(above, path) == 0)
        return path;

    const char *folder = ptq_path_resolve(above, arena);
    if (!folder || strcmp(name, ".") == 0)
        return folder;
    if (strcmp(name, "..") == 0)
        return ptq_arena_text(arena, folder, PTQ_MAX(ptq_path_name(folder) - folder - 1, 1));
    return ptq_arena_printf(arena, "%s/%s", folder, name);
}

bool ptq_path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(ptq_path_name(path), '.');

    return dot && strcasecmp(dot, extension) == 0;
}
