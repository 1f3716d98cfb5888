#include "formats/gguf/parts.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

/* How far each number starts from the end of the path. */
enum { NUMBER = sizeof "00001-of-00003.gguf" - 1, COUNT = sizeof "00003.gguf" - 1, WIDTH = 5 };

ptq_gguf_part ptq_gguf_part_of(const char *path)
{
    const char *end = path + strlen(path);

    if (fnmatch("*-" DIGITS "-of-" DIGITS ".gguf", path, 0) != 0)
        return (ptq_gguf_part){1, 1};
    return (ptq_gguf_part){strtoul(end - NUMBER, NULL, 10), strtoul(end - COUNT, NULL, 10)};
}

const char *ptq_gguf_part_path(const char *path, size_t number, ptq_arena *arena)
{
    const size_t stem = strlen(path) - NUMBER;

    return ptq_arena_printf(arena, "%.*s%0*zu%s", (int)stem, path, WIDTH, number,
                            path + stem + WIDTH);
}
