#include "formats/safetensors/chat_template.h"

#include "base/files/mapping.h"

#include <string.h>

/* It has a file of its own, or stands in the settings, alone or in a list of named ones. */
ptq_status ptq_chat_template_read(const char *folder, const json_t *settings, ptq_arena *arena,
                                  ptq_bytes *template, ptq_error *err)
{
    const json_t *list = json_object_get(settings, "chat_template");
    const char *text = json_string_value(list);
    ptq_bytes file;

    for (size_t i = 0; i < json_array_size(list); i++)
        if (ptq_json_says(json_array_get(list, i), "name", "default"))
            text = ptq_json_get_text(json_array_get(list, i), "template", NULL);
    *template = (ptq_bytes){0};
    PTQ_TRY(ptq_folder_map(folder, "chat_template.jinja", false, &file, err));
    if (!file.data && !text)
        return PTQ_OK;
    template->size = file.data ? file.size : strlen(text);
    template->data =
        ptq_arena_copy(arena, file.data ? (const void *)file.data : text, template->size);
    ptq_file_unmap(&file);
    return template->data ? PTQ_OK : ptq_no_memory(err);
}
