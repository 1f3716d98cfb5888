/* The ways to store a matrix of quantized weights. Each has one descriptor, in a file of types/. */
#ifndef PTQ_STORAGE_STORAGE_H
#define PTQ_STORAGE_STORAGE_H

#include "storage/rounding.h"

typedef struct ptq_qmatrix ptq_qmatrix;

/* Consecutive rows of a matrix. */
typedef struct ptq_band {
    size_t first, rows;
} ptq_band;

/* How related storage types arrange a matrix in tensors. */
typedef struct ptq_storage_family {
    /* Gives the matrix's tensors their types and shapes. */
    void (*lay_out)(ptq_qmatrix *matrix);
    /* The tensors must start zeroed. Threads may pack different bands: see ptq_qmatrix_band_rows.
     */
    ptq_status (*pack)(const ptq_qmatrix *matrix, ptq_band band, const ptq_rounded *rounded,
                       ptq_arena *scratch, ptq_error *err);
    /* These two serve our own operators, and are NULL where DequantizeLinear reads the tensors.
     * The first refuses sizes that the second could not unpack. */
    ptq_status (*accepts)(const ptq_qmatrix *matrix, ptq_error *err);
    void (*unpack_row)(const ptq_qmatrix *matrix, size_t row, int8_t *codes, ptq_affine *steps);
} ptq_storage_family;

extern const ptq_storage_family ptq_uniform_family, ptq_compressed_family, ptq_float_family,
    ptq_gguf_family;

enum { PTQ_MOST_BLOCK_CODES = 256, PTQ_MOST_BLOCK_STEPS = 16, PTQ_MOST_BLOCK_BYTES = 210 };

/* One of GGUF's blocks: `length` codes together with their steps. */
typedef struct ptq_gguf_block {
    size_t length, bytes;
    /* Each takes one block, at any alignment. */
    void (*unpack)(const uint8_t *block, int8_t *codes, ptq_affine *steps);
    /* Stores the nearest steps that the block can hold, and never a scale of 0. Steps that came out
     * of such a block go in unchanged. */
    void (*pack)(uint8_t *block, const int8_t *codes, const ptq_affine *steps);
    uint32_t ggml_type; /* in a tensor's record */
    uint32_t file_type; /* general.file_type of a file that is mostly of this type */
} ptq_gguf_block;

typedef struct ptq_storage {
    const char *name;
    const ptq_storage_family *family;
    unsigned bits;       /* of a code, or in a vector about its share */
    ptq_dtype code_type; /* of the tensor that holds the codes */
    /* With a `block` of 0, each matrix has its own block, symmetry and type of scales. */
    ptq_grid grid;
    ptq_gguf_block gguf; /* zeroed in other families */
} ptq_storage;

/* Counts through all the types, and gives NULL after the last. */
const ptq_storage *ptq_storage_at(size_t index);

/* Each gives NULL for a type that we lack. */
const ptq_storage *ptq_storage_named(const char *name);
const ptq_storage *ptq_storage_find(const ptq_storage_family *family, unsigned bits,
                                    ptq_dtype code_type);
const ptq_storage *ptq_storage_of_ggml(uint64_t ggml_type);

/* Whether its codes are 4-bit floats, as in NVFP4 and in the MXFP4 of either format. */
bool ptq_storage_is_fp4(const ptq_storage *storage);

#endif
