/* Element types, shapes and tensors. */
#ifndef PTQ_TENSOR_TENSOR_H
#define PTQ_TENSOR_TENSOR_H

#include "base/arena.h"

#define PTQ_LARGEST_HALF 65504.0F /* of float16 */

typedef enum ptq_dtype {
    PTQ_NO_TYPE, /* not stated, or one that we cannot hold, such as strings */
    PTQ_F32,
    PTQ_F16,
    PTQ_BF16,
    PTQ_F64,
    PTQ_I4, /* two to a byte in flat order, the even element in the low nibble */
    PTQ_U4,
    PTQ_I8,
    PTQ_U8,
    PTQ_I16,
    PTQ_U16,
    PTQ_I32,
    PTQ_U32,
    PTQ_I64,
    PTQ_U64,
    PTQ_BOOL,   /* a byte each */
    PTQ_F8E4M3, /* see tensor/minifloat.h */
    PTQ_F8E4M3FNUZ,
    PTQ_F8E5M2,
    PTQ_F8E5M2FNUZ,
    PTQ_F8E8M0,
    PTQ_F4E2M1,   /* packed as PTQ_I4 is */
    PTQ_SEQUENCE, /* of tensors, as bytes: see ops/control/sequence.c */
    PTQ_DTYPE_COUNT
} ptq_dtype;

typedef struct ptq_dtype_traits {
    const char *name; /* as NumPy or ml_dtypes spells it */
    unsigned bits;
    bool is_float, is_signed;
    int64_t min, max; /* of an integer type; uint64's is cut to INT64_MAX */
} ptq_dtype_traits;

extern const ptq_dtype_traits ptq_dtypes[PTQ_DTYPE_COUNT];

/* Bytes in one element; 0 for the 4-bit types. */
static inline size_t ptq_dtype_size(ptq_dtype type)
{
    return ptq_dtypes[type].bits / 8;
}

static inline bool ptq_dtype_is_minifloat(ptq_dtype type)
{
    return ptq_dtypes[type].is_float && ptq_dtypes[type].bits <= 8;
}

enum { PTQ_MAX_RANK = 8 };

/* No tensor has more elements, so a count times any element size fits in 64 bits. */
#define PTQ_MAX_ELEMENTS ((int64_t)1 << 40)

typedef struct ptq_shape {
    int rank;
    int64_t dims[PTQ_MAX_RANK];
} ptq_shape;

/* Whether no dimension is negative and the nonzero ones stay within PTQ_MAX_ELEMENTS.
 * The functions that count elements or bytes expect such a shape. */
bool ptq_shape_valid(const ptq_shape *shape);
bool ptq_shape_equal(const ptq_shape *a, const ptq_shape *b);

/* The product of the dimensions from `first` up to, but without, `end`. */
size_t ptq_shape_span(const ptq_shape *shape, int first, int end);
size_t ptq_shape_count(const ptq_shape *shape);

/* NumPy's broadcasting. False when the shapes do not agree. `result` may be `a` or `b`. */
bool ptq_shape_broadcast(const ptq_shape *a, const ptq_shape *b, ptq_shape *result);

typedef struct ptq_shape_text {
    char text[PTQ_MAX_RANK * 22 + 3];
} ptq_shape_text;

/* As "[?, 3, 224, 224]", for use in place: printf("%s", ptq_shape_print(&shape).text). */
ptq_shape_text ptq_shape_print(const ptq_shape *shape);

/* The order of a tensor's elements in memory. Its shape is the same in either. */
typedef enum ptq_layout {
    PTQ_PLAIN,         /* row-major */
    PTQ_CHANNELS_LAST, /* axis 1 varies fastest; only from rank 3, and only during a run */
} ptq_layout;

typedef struct ptq_tensor {
    ptq_dtype type;
    ptq_shape shape;
    ptq_layout layout;
    void *data;
    /* A large constant left in its model's file. It may be unaligned: see ptq_tensor_load. */
    bool mapped;
} ptq_tensor;

/* Readers map no constant smaller than this, so shapes, axes and scalars can be read in place. */
enum { PTQ_SMALLEST_MAPPED = 4096 };

size_t ptq_tensor_count(const ptq_tensor *tensor);
size_t ptq_tensor_bytes(const ptq_tensor *tensor);

/* Points `tensor->data` at zeroed memory for its type and shape. */
ptq_status ptq_tensor_alloc(ptq_tensor *tensor, ptq_arena *arena, ptq_error *err);

/* Gives `source` as aligned elements of `type`, copying into `arena` only where it must. */
ptq_status ptq_tensor_load(const ptq_tensor *source, ptq_dtype type, ptq_arena *arena,
                           ptq_tensor *loaded, ptq_error *err);

/* Lets a mapped tensor's pages leave memory; does nothing to any other. */
void ptq_tensor_release(const ptq_tensor *tensor);

/* One element by its place in memory, from any type and alignment. For parameters, not loops. */
int64_t ptq_tensor_int(const ptq_tensor *tensor, size_t index);
double ptq_tensor_real(const ptq_tensor *tensor, size_t index);

/* Whether a tensor in memory holds no NaN, no infinity and nothing from `limit` up. */
bool ptq_tensor_is_below(const ptq_tensor *tensor, float limit);

#endif
