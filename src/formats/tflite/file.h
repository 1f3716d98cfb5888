/* A TFLite file as plain records, and back. Text, vectors and data point into the mapped file.
 * Records hold their buffers' bytes and their operator codes, so those need no renumbering. */
#ifndef PTQ_FORMATS_TFLITE_FILE_H
#define PTQ_FORMATS_TFLITE_FILE_H

#include "formats/tflite/flat_builder.h"
#include "formats/tflite/schema.h"
#include "tensor/tensor.h"

typedef struct ptq_tflite_quantization {
    ptq_flat_vector min, max, scales; /* float */
    ptq_flat_vector zeros;            /* int64 */
    int32_t axis;
    /* Where `block_size` is not 0, these tensors hold the parameters. -1 is none. */
    int32_t block_size, block_scales, block_zeros;
} ptq_tflite_quantization;

typedef struct ptq_tflite_tensor {
    const char *name; /* NULL when absent */
    ptq_flat_vector shape, signature;
    uint8_t type; /* in the schema's numbers */
    bool has_rank, is_variable;
    bool is_exotic; /* sparse, external or the like: the record does not describe it fully */
    ptq_bytes data;
    ptq_tflite_quantization quantization;
} ptq_tflite_tensor;

enum { PTQ_TFLITE_MAX_OPTIONS = 8 };

/* Any kind of options. A field that is a vector has an item size and is in `lists`. */
typedef struct ptq_tflite_options {
    uint8_t type;
    ptq_flat_field fields[PTQ_TFLITE_MAX_OPTIONS];
    uint8_t item_sizes[PTQ_TFLITE_MAX_OPTIONS];
    ptq_flat_vector lists[PTQ_TFLITE_MAX_OPTIONS];
} ptq_tflite_options;

typedef struct ptq_tflite_operator {
    int32_t code, version;
    const char *custom_code;
    ptq_flat_vector inputs, outputs, intermediates; /* tensor indices; -1 is an absent input */
    ptq_tflite_options options;
    ptq_flat_vector custom_options, mutating_inputs;
    uint8_t custom_format;
    bool is_exotic;
} ptq_tflite_operator;

typedef struct ptq_tflite_subgraph {
    const char *name;
    PTQ_LIST(ptq_tflite_tensor) tensors;
    PTQ_LIST(ptq_tflite_operator) operators;
    ptq_flat_vector inputs, outputs;
} ptq_tflite_subgraph;

typedef struct ptq_tflite_binding {
    const char *name;
    uint32_t tensor;
} ptq_tflite_binding;

typedef PTQ_LIST(ptq_tflite_binding) ptq_tflite_bindings;

typedef struct ptq_tflite_signature {
    const char *key;
    uint32_t subgraph;
    ptq_tflite_bindings inputs, outputs;
} ptq_tflite_signature;

typedef struct ptq_tflite_metadata {
    const char *name;
    ptq_bytes data;
    bool is_legacy; /* listed by its buffer alone, with no name */
} ptq_tflite_metadata;

typedef struct ptq_tflite_file {
    ptq_bytes bytes;
    const char *description;
    PTQ_LIST(ptq_tflite_subgraph) subgraphs;
    PTQ_LIST(ptq_tflite_signature) signatures;
    PTQ_LIST(ptq_tflite_metadata) metadata;
} ptq_tflite_file;

/* Every tensor and subgraph index in the result is in range, and there is a subgraph. */
ptq_status ptq_tflite_parse(ptq_bytes bytes, ptq_arena *arena, ptq_tflite_file *file,
                            ptq_error *err);

/* With the ZIP archive that ends `file->bytes`, if there is one. */
ptq_status ptq_tflite_serialize(const ptq_tflite_file *file, ptq_arena *arena, const char *path,
                                ptq_error *err);

/* archive.c: a copy of the archive that ends `file`, with its offsets right for starting at
 * `position`. Empty where there is none. */
ptq_status ptq_tflite_move_archive(ptq_bytes file, size_t position, ptq_arena *arena,
                                   ptq_bytes *archive, ptq_error *err);

/* calls.c: whether it is an IF or a WHILE whose options name subgraphs of the file. */
bool ptq_tflite_calls(const ptq_tflite_file *file, const ptq_tflite_operator *op);

/* Afterwards each subgraph that `root` leads to has one caller, and holds the constants that it got
 * from that. The file means the same. */
ptq_status ptq_tflite_separate_calls(ptq_tflite_file *file, size_t root, ptq_arena *arena,
                                     ptq_error *err);

/* An absent option reads as 0, unless a fallback is given. */
uint8_t ptq_tflite_byte(const ptq_tflite_operator *op, size_t field);
int32_t ptq_tflite_int(const ptq_tflite_operator *op, size_t field, int32_t fallback);
float ptq_tflite_float(const ptq_tflite_operator *op, size_t field);

/* The index of an operator's input, or -1 where it has none. */
int32_t ptq_tflite_input(const ptq_tflite_operator *op, size_t slot);

/* One of an operator's inputs or outputs; an empty record where it has none. */
const ptq_tflite_tensor *ptq_tflite_tensor_at(const ptq_tflite_subgraph *subgraph,
                                              ptq_flat_vector indices, size_t slot);

/* Between the schema's element types and ours. PTQ_NO_TYPE for one that we cannot hold. */
ptq_dtype ptq_tflite_dtype(const ptq_tflite_tensor *tensor);
uint8_t ptq_tflite_type_code(ptq_dtype type);

/* Whether it holds integer codes that stand for real numbers. */
bool ptq_tflite_is_quantized(const ptq_tflite_tensor *tensor);

/* Whether it has a value without any operator computing one. */
bool ptq_tflite_is_stored(const ptq_tflite_tensor *tensor);

/* Whether the graph cannot hold its stored value, and has an empty constant in its place. */
bool ptq_tflite_needs_stand_in(const ptq_tflite_tensor *tensor);

/* With -1 for a dynamic dimension. An unknown rank gives a scalar's shape. */
ptq_shape ptq_tflite_shape(const ptq_tflite_tensor *tensor);

/* The `dialect` of a target that runs these files. Either hook may be NULL. */
typedef struct ptq_tflite_dialect {
    int32_t (*newest_version)(int32_t code); /* that it loads of an operator */
    /* What the operator has that the kernel does not run, or NULL. */
    const char *(*unsupported_form)(const ptq_tflite_subgraph *subgraph,
                                    const ptq_tflite_operator *op);
    bool arg_max_reads_codes; /* and needs no DEQUANTIZE before it */
} ptq_tflite_dialect;

#endif
