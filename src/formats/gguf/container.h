/* The GGUF container: typed keys, tensor records, and then the tensors' bytes. */
#ifndef PTQ_FORMATS_GGUF_CONTAINER_H
#define PTQ_FORMATS_GGUF_CONTAINER_H

#include "base/buffer.h"
#include "base/files/output.h"
#include "formats/decoder/tensors.h"

enum { PTQ_GGUF_VERSION = 3, PTQ_GGUF_ALIGNMENT = 32 };

/* The types of keys that we write. */
typedef enum ptq_gguf_type {
    PTQ_GGUF_U8,
    PTQ_GGUF_U16 = 2,
    PTQ_GGUF_U32 = 4,
    PTQ_GGUF_I32,
    PTQ_GGUF_F32,
    PTQ_GGUF_BOOL,
    PTQ_GGUF_TEXT,
    PTQ_GGUF_LIST,
} ptq_gguf_type;

/* A file that was read. */
typedef struct ptq_gguf {
    ptq_names keys;
    PTQ_LIST(struct ptq_gguf_key *) key_order;
    ptq_tensor_set tensors;
} ptq_gguf;

ptq_status ptq_gguf_parse(ptq_bytes file, ptq_gguf *gguf, ptq_arena *arena, ptq_error *err);

/* The key `prefix`.`name`. One of another type is NAN, or the empty text. */
double ptq_gguf_number(const ptq_gguf *gguf, const char *prefix, const char *name, double fallback);
const char *ptq_gguf_text(const ptq_gguf *gguf, const char *prefix, const char *name,
                          const char *fallback);

typedef struct ptq_gguf_list {
    uint64_t type;
    size_t count;
    ptq_bytes items;
} ptq_gguf_list;

/* Empty where the key is missing or no list. */
ptq_gguf_list ptq_gguf_list_of(const ptq_gguf *gguf, const char *prefix, const char *name);

/* `fallback` past the end, and in a list of texts. */
double ptq_gguf_list_number(const ptq_gguf_list *list, size_t index, double fallback);

/* Takes the first text off a list. One of numbers has none. */
ptq_bytes ptq_gguf_list_take_text(ptq_gguf_list *list);

/* Of the values that the tensor stands for. */
ptq_shape ptq_gguf_shape_of(const ptq_named_tensor *named);

/* Keys being written. */
typedef struct ptq_gguf_keys {
    ptq_buffer bytes;
    uint64_t count;
    const char *prefix; /* of the keys that come next */
} ptq_gguf_keys;

void ptq_gguf_put_count(ptq_gguf_keys *keys, const char *name, size_t value);
/* The keys of one of `count` parts, numbered from 0, which have so many tensors in all. */
void ptq_gguf_put_split(ptq_gguf_keys *keys, size_t index, size_t count, size_t tensors);
void ptq_gguf_put_real(ptq_gguf_keys *keys, const char *name, double value);
void ptq_gguf_put_flag(ptq_gguf_keys *keys, const char *name, bool value);
void ptq_gguf_put_text(ptq_gguf_keys *keys, const char *name, const char *text, size_t length);

/* All of another file's keys, but those that tell how its tensors are stored. */
void ptq_gguf_put_keys_of(ptq_gguf_keys *keys, const ptq_gguf *source);

/* The caller appends the items to `bytes`. */
void ptq_gguf_put_list(ptq_gguf_keys *keys, const char *name, ptq_gguf_type type, uint64_t count);

void ptq_gguf_append_text(ptq_buffer *bytes, const char *text, size_t length);
void ptq_gguf_append_record(ptq_buffer *bytes, const ptq_named_tensor *named, uint64_t offset);

/* All that comes before the tensors' bytes. The keys end with the records of so many tensors. */
void ptq_gguf_write_header(ptq_sink *sink, const ptq_gguf_keys *keys, size_t tensors);

/* After each tensor. */
void ptq_gguf_pad(ptq_sink *sink);

#endif
