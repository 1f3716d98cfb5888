#include "base/paths.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

const char *ptq_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

char *ptq_path_without_slash(const char *path, ptq_arena *arena)
{
    size_t length = strlen(path);

    while (length > 1 && path[length - 1] == '/')
        length--;
    return ptq_arena_text(arena, path, length);
}

/* Takes one step from a resolved folder: by the system where that exists, and else by name. */
static bool step_into(char *place, const char *name, size_t length)
{
    const size_t end = strcmp(place, "/") == 0 ? 0 : strlen(place);
    char next[PATH_MAX];

    if (length == 0 || (length == 1 && *name == '.'))
        return true;
    if (length == 2 && strncmp(name, "..", 2) == 0) {
        place[PTQ_MAX(ptq_path_name(place) - place - 1, 1)] = 0;
        return true;
    }
    if (length >= PATH_MAX ||
        snprintf(next, sizeof next, "%.*s/%.*s", (int)end, place, (int)length, name) >= PATH_MAX)
        return false;
    if (!realpath(next, place))
        memcpy(place, next, strlen(next) + 1);
    return true;
}

/* Into PATH_MAX bytes. False where that is too few, or the working folder is gone. */
static bool resolve(const char *path, char *place)
{
    if (!realpath(*path == '/' ? "/" : ".", place))
        return false;
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (!step_into(place, path, length))
            return false;
    }
    return true;
}

const char *ptq_path_resolve(const char *path, ptq_arena *arena)
{
    char place[PATH_MAX];

    return resolve(path, place) ? ptq_arena_text(arena, place, strlen(place)) : path;
}

static bool are_one_file(const char *a, const char *b)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool ptq_path_same(const char *a, const char *b)
{
    char first[PATH_MAX], second[PATH_MAX];

    return are_one_file(a, b) || (resolve(a, first) && resolve(b, second) &&
                                  (strcmp(first, second) == 0 || are_one_file(first, second)));
}

bool ptq_path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(ptq_path_name(path), '.');

    return dot && strcasecmp(dot, extension) == 0;
}
