/* A TFLite file as a header for C and C++. */
#ifndef PTQ_FORMATS_TFLITE_C_ARRAY_H
#define PTQ_FORMATS_TFLITE_C_ARRAY_H

#include "base/buffer.h"
#include "formats/model.h"

typedef struct ptq_c_array {
    const char *name; /* of the header's file, which gives the identifiers their prefix */
    ptq_bytes model;
    uint64_t arena_bytes; /* 0 leaves it out */
    const char *compiler; /* see formats/footprint.h */
} ptq_c_array;

static inline bool ptq_tflite_can_be_c_array(const ptq_model *model)
{
    return model->format == PTQ_FORMAT_TFLITE;
}

ptq_status ptq_tflite_print_c_array(const ptq_c_array *array, ptq_buffer *out, ptq_error *err);

#endif
