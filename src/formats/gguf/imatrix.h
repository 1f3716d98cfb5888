/* llama.cpp's importance matrix: the mean square of each input of each matrix. It is a GGUF file,
 * or in its older form a list of entries. */
#ifndef PTQ_FORMATS_GGUF_IMATRIX_H
#define PTQ_FORMATS_GGUF_IMATRIX_H

#include "base/names.h"

typedef struct ptq_imatrix_entry {
    const char *name; /* of the weights, as "blk.0.attn_q.weight" */
    size_t count;     /* inputs, times experts */
    float *means;     /* 1 for an expert that no token reached */
    /* For writing */
    size_t experts;
    float *tokens; /* that reached each */
} ptq_imatrix_entry;

/* A zeroed one is empty. */
typedef struct ptq_imatrix {
    PTQ_LIST(ptq_imatrix_entry) entries;
    size_t chunks; /* the samples; 0 where the file does not say */
} ptq_imatrix;

bool ptq_imatrix_recognizes(ptq_bytes file);

/* Keeps no pointer into the file. */
ptq_status ptq_imatrix_parse(ptq_bytes file, ptq_imatrix *matrix, ptq_arena *arena, ptq_error *err);

/* As GGUF, whole or not at all. `dataset` names the samples. */
ptq_status ptq_imatrix_save(const ptq_imatrix *matrix, const char *dataset, const char *path,
                            ptq_error *err);

#endif
