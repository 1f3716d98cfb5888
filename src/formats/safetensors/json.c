#include "formats/safetensors/json.h"

#include "base/files/mapping.h"

#include <limits.h>
#include <unistd.h>

ptq_status ptq_folder_map(const char *folder, const char *name, bool required, ptq_bytes *file,
                          ptq_error *err)
{
    char path[PATH_MAX];

    *file = (ptq_bytes){0};
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX)
        return ptq_fail(err, PTQ_ERR_MODEL, "the path of %s is too long", name);
    if (access(path, F_OK) == 0)
        return ptq_file_map(path, PTQ_ERR_MODEL, file, err);
    if (!required)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "the folder has no %s; give the whole of a checkpoint as transformers saves it",
                    name);
}

ptq_status ptq_json_load(const char *folder, const char *name, bool required, json_t **object,
                         ptq_error *err)
{
    ptq_bytes file;

    *object = NULL;
    PTQ_TRY(ptq_folder_map(folder, name, required, &file, err));
    if (!file.data)
        return PTQ_OK;

    const ptq_status status = ptq_json_parse_model_file(file, object, err);
    ptq_file_unmap(&file);
    PTQ_TRY_AT(status, err, "%s", name);
    return PTQ_OK;
}

ptq_status ptq_folder_add_file(ptq_model *model, const char *name, ptq_error *err)
{
    const char *path = ptq_arena_printf(&model->arena, "%s/%s", model->path, name);

    PTQ_TRY_MEMORY(path, err);
    PTQ_PUSH(model->data_paths, &model->arena, err, path);
    PTQ_PUSH(model->files, &model->arena, err, (ptq_bytes){0});
    return ptq_folder_map(model->path, name, true, &model->files.items[model->files.count - 1],
                          err);
}
