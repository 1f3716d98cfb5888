/* Bytes as text, by RFC 4648. */
#ifndef PTQ_BASE_BASE64_H
#define PTQ_BASE_BASE64_H

#include "base/arena.h"

/* NULL when memory runs out. */
const char *ptq_base64_encode(ptq_bytes bytes, ptq_arena *arena);

/* `bytes` has room for the text's length. Returns the size, or 0 for text that is not Base64. */
size_t ptq_base64_decode(const char *text, uint8_t *bytes);

#endif
