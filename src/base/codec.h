/* The parts that our own binary files are made of. They read the same on every machine. */
#ifndef PTQ_BASE_CODEC_H
#define PTQ_BASE_CODEC_H

#include "base/arena.h"
#include "base/buffer.h"

/* LEB128; a signed one is first folded as 0, -1, 1, -2 and so on. */
void ptq_put_number(ptq_buffer *out, uint64_t number);
void ptq_put_signed(ptq_buffer *out, int64_t number);

/* Little-endian binary32. A zero loses its sign, which may depend on the order of a minimum. */
void ptq_put_float(ptq_buffer *out, float value);

/* Its length, then its bytes. */
void ptq_put_text(ptq_buffer *out, const char *text);

/* Ends the content with its checksum: XXH3's 64 bits, little-endian. */
void ptq_put_seal(ptq_buffer *out);

/* Bytes being read. Once it has failed everything reads as zero, so check once, at the end. */
typedef struct ptq_cursor {
    ptq_bytes rest;
    bool failed;
} ptq_cursor;

/* The content of a sealed file, failed already if the checksum is wrong. */
ptq_cursor ptq_unseal(ptq_bytes file);

/* Fails the cursor unless `holds`. */
void ptq_expect(ptq_cursor *in, bool holds);

void ptq_take_bytes(ptq_cursor *in, void *data, size_t size);
uint64_t ptq_take_number(ptq_cursor *in);
int64_t ptq_take_signed(ptq_cursor *in);

/* Only a finite one. */
float ptq_take_float(ptq_cursor *in);

/* A number of items that take at least `item_bytes` each, and so must fit in what is left. */
size_t ptq_take_count(ptq_cursor *in, size_t item_bytes);

/* NULL only when memory runs out. */
const char *ptq_take_text(ptq_cursor *in, ptq_arena *arena);

#endif
