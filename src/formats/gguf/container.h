/* The GGUF container: typed keys, tensor records, and then the tensors' bytes. */
#ifndef PTQ_FORMATS_GGUF_CONTAINER_H
#define PTQ_FORMATS_GGUF_CONTAINER_H

#include "base/buffer.h"
#include "formats/decoder/tensors.h"

enum { PTQ_GGUF_VERSION = 3, PTQ_GGUF_ALIGNMENT = 32 };

/* The types of keys that we write. */
typedef enum ptq_gguf_type {
    PTQ_GGUF_U16 = 2,
    PTQ_GGUF_U32 = 4,
    PTQ_GGUF_I32,
    PTQ_GGUF_F32,
    PTQ_GGUF_BOOL,
    PTQ_GGUF_TEXT,
    PTQ_GGUF_LIST,
} ptq_gguf_type;

/* A file that was read. Lists are passed over. */
typedef struct ptq_gguf {
    ptq_names keys;
    ptq_tensor_set tensors;
} ptq_gguf;

ptq_status ptq_gguf_parse(ptq_bytes file, ptq_gguf *gguf, ptq_arena *arena, ptq_error *err);

/* The key `prefix`.`name`. One of another type is NAN, or the empty text. */
double ptq_gguf_number(const ptq_gguf *gguf, const char *prefix, const char *name, double fallback);
const char *ptq_gguf_text(const ptq_gguf *gguf, const char *prefix, const char *name,
                          const char *fallback);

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

/* The caller appends the items to `bytes`. */
void ptq_gguf_put_list(ptq_gguf_keys *keys, const char *name, ptq_gguf_type type, uint64_t count);

void ptq_gguf_append_text(ptq_buffer *bytes, const char *text, size_t length);
void ptq_gguf_append_record(ptq_buffer *bytes, const ptq_named_tensor *named, uint64_t offset);

#endif
