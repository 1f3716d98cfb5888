/* Reading protobuf's wire format in place. Nothing here allocates, or reads past its bytes. */
#ifndef PTQ_FORMATS_ONNX_WIRE_H
#define PTQ_FORMATS_ONNX_WIRE_H

#include "base/sizes.h"

typedef enum ptq_wire_type {
    PTQ_WIRE_VARINT = 0,
    PTQ_WIRE_FIXED64 = 1,
    PTQ_WIRE_BYTES = 2,
    PTQ_WIRE_FIXED32 = 5,
} ptq_wire_type;

typedef struct ptq_field {
    uint32_t number; /* 0 where there is no field */
    ptq_wire_type type;
    uint64_t bits;   /* of a number */
    ptq_bytes bytes; /* of a text, a message or a packed list */
    ptq_bytes whole; /* with its tag */
    ptq_bytes rest;  /* of the message, after it */
    bool cut_off;    /* there is no field because the message ends inside it */
} ptq_field;

/* The field that `message` starts with. */
ptq_field ptq_wire_first(ptq_bytes message);

/* The first and the last field of that number. The last is the one that counts for a single one. */
ptq_field ptq_wire_find(ptq_bytes message, uint32_t number);
ptq_field ptq_wire_get(ptq_bytes message, uint32_t number);

/* Each occurrence of a repeated field, up to any damage. */
#define PTQ_EACH_FIELD(field, message, wanted)                                 \
    for (ptq_field field = ptq_wire_find((message), (wanted)); (field).number; \
         (field) = ptq_wire_find((field).rest, (wanted)))

/* A walk over a repeated number, packed or not. Set the first three members. */
typedef struct ptq_numbers {
    ptq_bytes message;
    uint32_t number;
    ptq_wire_type type;
    ptq_bytes packed;
} ptq_numbers;

bool ptq_numbers_next(ptq_numbers *numbers, uint64_t *bits);
size_t ptq_numbers_count(ptq_numbers numbers);

/* Stores the low `width` bytes of each. */
void ptq_numbers_copy(ptq_numbers numbers, void *to, size_t width);

bool ptq_wire_is_text(ptq_bytes bytes, const char *text);

#endif
