#ifndef PTQ_BASE_BLAS_H
#define PTQ_BASE_BLAS_H

/* Call it before using OpenBLAS, whose own threads would change the order of its sums. */
void ptq_blas_use_one_thread(void);

#endif
