/* A model in several files, named as llama.cpp names them: NAME-00001-of-00003.gguf. */
#ifndef PTQ_FORMATS_GGUF_PARTS_H
#define PTQ_FORMATS_GGUF_PARTS_H

#include "base/arena.h"

/* Numbers start at 1. Any other name is part 1 of 1. */
typedef struct ptq_gguf_part {
    size_t number, count;
} ptq_gguf_part;

ptq_gguf_part ptq_gguf_part_of(const char *path);

/* For the path of one of several parts: that of another. NULL when memory runs out. */
const char *ptq_gguf_part_path(const char *path, size_t number, ptq_arena *arena);

#endif
