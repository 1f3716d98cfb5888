/* Where a checkpoint's finished matrices wait: a folder with a file for each, which is mapped.
 *
 * So they take no memory, and a job that was stopped finds them again. */
#ifndef PTQ_QUANT_VAULT_H
#define PTQ_QUANT_VAULT_H

#include "base/digest.h"
#include "graph/coded.h"

/* Set the first two in a zeroed one. */
typedef struct ptq_vault {
    const char *folder;
    ptq_digest key; /* of all that the codes depend on */
    size_t recalled;
    ptq_arena arena;
    PTQ_LIST(ptq_bytes) files;
} ptq_vault;

typedef struct ptq_deposit {
    size_t number; /* tells the job's matrices apart */
    ptq_coded coded;
    double sqnr_db;
} ptq_deposit;

/* Gives the matrix zeroed tensors in `scratch`, to be filled in and then kept. */
ptq_status ptq_vault_prepare(ptq_deposit *deposit, ptq_arena *scratch, ptq_error *err);

/* Writes the file, and points the matrix at it. */
ptq_status ptq_vault_keep(ptq_vault *vault, ptq_deposit *deposit, ptq_error *err);

/* The same from a file of an earlier run, if there is one for this key and it is intact. */
ptq_status ptq_vault_recall(ptq_vault *vault, ptq_deposit *deposit, bool *found, ptq_error *err);

/* Unmaps the files. Unless it `spares` them, it removes them and their folder too. */
void ptq_vault_close(ptq_vault *vault, bool spares);

#endif
