/* Where finished matrices wait when they are too large to keep in memory: a mapped file, from which
 * a job that was stopped resumes. The file has no index. Each matrix gets the next place when it is
 * first asked for, and the same job asks in the same order. */
#ifndef PTQ_PLAN_WEIGHT_CACHE_H
#define PTQ_PLAN_WEIGHT_CACHE_H

#include "base/digest.h"
#include "base/files/growing_file.h"
#include "storage/qmatrix.h"

typedef struct ptq_cache_slot {
    size_t pass;
    ptq_file_part part;
} ptq_cache_slot;

/* Set the folder and the key in a zeroed one. */
typedef struct ptq_weight_cache {
    const char *folder;
    ptq_digest key; /* of all that the codes depend on */
    /* A job may round a layer several times. It counts those passes, which are alike in each run.
     */
    size_t pass;
    size_t resumed;
    ptq_arena arena;
    ptq_growing_file file;
    uint64_t earlier_size;          /* as an earlier run left it */
    PTQ_LIST(ptq_cache_slot) slots; /* by a matrix's number */
} ptq_weight_cache;

typedef struct ptq_cached_matrix {
    size_t number; /* tells the matrices of a pass apart */
    ptq_qmatrix matrix;
    float *biases; /* of the layers that read it, one after the other */
    size_t bias_count;
    bool underdetermined; /* as in ptq_node_plan */
} ptq_cached_matrix;

/* Gives the matrix zeroed tensors and biases, to be filled in and then stored. */
ptq_status ptq_cached_matrix_alloc(ptq_cached_matrix *entry, ptq_arena *arena, ptq_error *err);

/* Writes them to the file, and points the entry at that. */
ptq_status ptq_weight_cache_store(ptq_weight_cache *cache, ptq_cached_matrix *entry,
                                  ptq_error *err);

/* Takes them from the file, if an earlier run with this key left them there and they are intact. */
ptq_status ptq_weight_cache_load(ptq_weight_cache *cache, ptq_cached_matrix *entry, bool *found,
                                 ptq_error *err);

/* Moves float weights that a method has rewritten to the file. No later run uses those. */
ptq_status ptq_weight_cache_spill(ptq_weight_cache *cache, ptq_tensor *weights, ptq_error *err);

/* The same in steps. This points `weights` at the place where they will be, `offset` in the file.
 */
ptq_status ptq_weight_cache_reserve(ptq_weight_cache *cache, ptq_tensor *weights, uint64_t *offset,
                                    ptq_error *err);
ptq_status ptq_weight_cache_write(const ptq_weight_cache *cache, uint64_t offset, ptq_bytes content,
                                  ptq_error *err);

/* Unmaps the file. Unless it `spares` that, it removes it and its folder too. */
void ptq_weight_cache_close(ptq_weight_cache *cache, bool spares);

#endif
