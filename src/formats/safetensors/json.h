/* The JSON files of a checkpoint folder. */
#ifndef PTQ_FORMATS_SAFETENSORS_JSON_H
#define PTQ_FORMATS_SAFETENSORS_JSON_H

#include "base/arena.h"
#include "base/json.h"
#include "formats/model.h"

/* The object in that file of the folder, for the caller to release. Without `required`, a missing
 * file gives NULL. It is read as by ptq_json_parse_model_file. */
ptq_status ptq_json_load(const char *folder, const char *name, bool required, json_t **object,
                         ptq_error *err);

/* Maps that file of the folder. Without `required`, a missing file has no data. */
ptq_status ptq_folder_map(const char *folder, const char *name, bool required, ptq_bytes *file,
                          ptq_error *err);

/* Maps it as the last of the model's files, which no output may replace. */
ptq_status ptq_folder_add_file(ptq_model *model, const char *name, ptq_error *err);

#endif
