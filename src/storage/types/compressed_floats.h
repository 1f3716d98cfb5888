#ifndef PTQ_STORAGE_TYPES_COMPRESSED_FLOATS_H
#define PTQ_STORAGE_TYPES_COMPRESSED_FLOATS_H

#include "storage/qmatrix.h"

/* Twice the values of E2M1, so that they are whole. The grid's scales are halved for that. */
extern const float ptq_e2m1_levels[15];

/* A row of a matrix of ptq_float_family, as values of a float `type`. */
void ptq_float_row_decode(const ptq_qmatrix *matrix, size_t row, ptq_dtype type, void *values);

#endif
