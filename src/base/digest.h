/* 128-bit fingerprints of content. They tell accidents apart, not forgeries. */
#ifndef PTQ_BASE_DIGEST_H
#define PTQ_BASE_DIGEST_H

#include "base/sizes.h"

/* Starts zeroed. The same on every machine and in every release, since files store it. */
typedef struct ptq_digest {
    uint8_t bytes[16];
} ptq_digest;

/* Parts stay apart: "ab" then "c" is not "a" then "bc". */
void ptq_digest_add(ptq_digest *digest, const void *data, size_t size);
void ptq_digest_add_number(ptq_digest *digest, uint64_t number);

/* NULL differs from every text. */
void ptq_digest_add_text(ptq_digest *digest, const char *text);

/* For content of any size. With `mapped`, it is a file whose pages leave memory as they are read.
 */
void ptq_digest_add_file(ptq_digest *digest, ptq_bytes content, bool mapped);

bool ptq_digest_equal(ptq_digest a, ptq_digest b);

typedef struct ptq_digest_text {
    char text[2 * sizeof(ptq_digest) + 1];
} ptq_digest_text;

ptq_digest_text ptq_digest_print(ptq_digest digest);

#endif
