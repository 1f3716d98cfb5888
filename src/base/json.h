/* Reading and writing JSON through jansson, which by itself can miss a failed allocation: it then
 * blames the syntax, or drops some characters and goes on. Its allocator belongs to the host
 * program, so errno is all that shows the failure. */
#ifndef PTQ_BASE_JSON_H
#define PTQ_BASE_JSON_H

#include "base/buffer.h"

#include <jansson.h>

/* Fails only for lack of memory. Text that is not JSON gives a NULL `root`, and its fault in
 * `why`. */
ptq_status ptq_json_decode(ptq_bytes text, size_t flags, json_t **root, json_error_t *why,
                           ptq_error *err);

/* A NULL `root` counts as a failed allocation. */
void ptq_json_encode(const json_t *root, size_t flags, ptq_buffer *out);

/* The object in a part of a model, for the caller to release. `flags` are jansson's. */
ptq_status ptq_json_parse(ptq_bytes text, size_t flags, json_t **object, ptq_error *err);

/* What stands for U+0000 in the texts that are loaded, since jansson takes none in a key. It is the
 * noncharacter U+FDD0. */
#define PTQ_JSON_NUL "\xef\xb7\x90"

/* The same for a file beside the weights, with that stand-in. Every number is a real, as some
 * exceed 64 bits. */
ptq_status ptq_json_parse_model_file(ptq_bytes file, json_t **object, ptq_error *err);

/* Puts U+0000 back in place of the stand-in, and returns the new size. */
size_t ptq_json_restore_nuls(char *text);

/* Each takes a NULL object, and treats null as absent. */
json_t *ptq_json_get(const json_t *object, const char *key);
const char *ptq_json_get_text(const json_t *object, const char *key, const char *fallback);
double ptq_json_get_real(const json_t *object, const char *key, double fallback);
bool ptq_json_says(const json_t *object, const char *key, const char *text);

/* SIZE_MAX for anything but a whole number from 0 up that a real holds exactly. */
size_t ptq_json_count(const json_t *number);

#endif
