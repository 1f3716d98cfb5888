/* A caller's quantized tensor, seen as a matrix with a row for each channel. */
#ifndef PTQ_API_TENSORS_MATRIX_H
#define PTQ_API_TENSORS_MATRIX_H

#include <ptq/tensors.h>

#include "api/arguments.h"
#include "storage/rounding.h"

typedef struct ptq_coded_matrix {
    ptq_quantized given; /* with an axis that counts from the start */
    ptq_strided codes;   /* the caller's, with that axis first */
    size_t rows, columns;
    size_t block, blocks; /* in a row */
    int min, max;         /* of the storage type */
} ptq_coded_matrix;

/* Checks the description, and not yet the memory that it points at. */
ptq_status ptq_coded_matrix_read(const ptq_quantized *given, ptq_coded_matrix *matrix,
                                 ptq_error *err);

size_t ptq_coded_matrix_scale_count(const ptq_coded_matrix *matrix);

/* Checks the scales and zero points, and gives a step for each row and block. */
ptq_status ptq_coded_matrix_steps(const ptq_coded_matrix *matrix, ptq_arena *arena,
                                  ptq_rounded *rounded, ptq_error *err);

/* The same with the codes, to read only. */
ptq_status ptq_coded_matrix_load(const ptq_coded_matrix *matrix, ptq_arena *arena,
                                 ptq_rounded *rounded, ptq_error *err);

/* Copies elements of `size` bytes from the matrix's order to the tensor's. */
void ptq_coded_matrix_scatter(const ptq_coded_matrix *matrix, const void *rows, size_t size,
                              void *tensor);

ptq_status ptq_codes_check(const int8_t *codes, size_t count, int bits, ptq_error *err);

#endif
