/* NumPy's formats: the header of an .npy, which an .npz's entries have too, and writing an .npz. */
#ifndef PTQ_DATA_NPY_H
#define PTQ_DATA_NPY_H

#include "base/buffer.h"
#include "base/limits.h"
#include "tensor/tensor.h"

typedef struct ptq_npy_header {
    ptq_dtype type;
    ptq_shape shape;
    bool big_endian, fortran_order;
    size_t size; /* the values follow it */
} ptq_npy_header;

/* `head` is the start of a file of `file_size` bytes, which must hold all the values. */
ptq_status ptq_npy_parse(ptq_bytes head, uint64_t file_size, ptq_npy_header *header,
                         ptq_error *err);

typedef struct ptq_npz_array {
    const char *name;
    ptq_tensor tensor; /* plain */
    bool is_text;      /* it is uint32, and its last axis holds the code points of a string */
} ptq_npz_array;

/* Fills an empty buffer with the header of an array whose type NumPy has. */
void ptq_npy_print(const ptq_npz_array *array, ptq_buffer *header);

/* The type itself, or a wider one where NumPy lacks it. */
ptq_dtype ptq_numpy_type(ptq_dtype type);

/* An array of strings. A byte that is not UTF-8 becomes a surrogate, as in Python's file names. */
ptq_status ptq_npz_texts(const char *name, const char *const *texts, size_t count, ptq_arena *arena,
                         ptq_npz_array *array, ptq_error *err);

/* Writes an .npz, whole or not at all. Types that NumPy lacks are widened. */
ptq_status ptq_npz_write(const char *path, const ptq_npz_array *arrays, size_t count,
                         ptq_error *err);

#endif
