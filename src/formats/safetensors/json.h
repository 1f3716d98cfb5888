/* The JSON files of a checkpoint folder. */
#ifndef PTQ_FORMATS_SAFETENSORS_JSON_H
#define PTQ_FORMATS_SAFETENSORS_JSON_H

#include "base/arena.h"

#include <jansson.h>

/* What stands for U+0000 in the texts that are loaded, since jansson takes none in a key. It is the
 * noncharacter U+FDD0. */
#define PTQ_JSON_NUL "\xef\xb7\x90"

/* The object in that file of the folder, for the caller to release. Without `required`, a missing
 * file gives NULL. Every number is a real, as some exceed 64 bits. */
ptq_status ptq_json_load(const char *folder, const char *name, bool required, json_t **object,
                         ptq_error *err);

/* The same from bytes, with these flags of jansson's. */
ptq_status ptq_json_parse(ptq_bytes text, size_t flags, json_t **object, ptq_error *err);

/* Maps that file of the folder. Without `required`, a missing file has no data. */
ptq_status ptq_folder_map(const char *folder, const char *name, bool required, ptq_bytes *file,
                          ptq_error *err);

/* Each takes a NULL object, and treats null as absent. */
json_t *ptq_json_get(const json_t *object, const char *key);
const char *ptq_json_get_text(const json_t *object, const char *key, const char *fallback);
double ptq_json_get_real(const json_t *object, const char *key, double fallback);
bool ptq_json_says(const json_t *object, const char *key, const char *text);

/* SIZE_MAX for anything but a whole number from 0 up that a real holds exactly. */
size_t ptq_json_count(const json_t *number);

#endif
