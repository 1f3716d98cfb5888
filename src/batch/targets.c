#include "batch/targets.h"

#include "base/buffer.h"
#include "base/files/paths.h"
#include "job/guard.h"

#include <string.h>

static const char placeholder[] = "{target}";

size_t ptq_options_target_count(const ptq_options *options)
{
    return 1 + options->more_targets.count;
}

static const char *fill_placeholders(const char *path, const char *word, ptq_arena *arena)
{
    ptq_buffer filled = {0};

    for (const char *at = strstr(path, placeholder); at; at = strstr(path, placeholder)) {
        ptq_buffer_printf(&filled, "%.*s%s", (int)(at - path), path, word);
        path = at + strlen(placeholder);
    }
    ptq_buffer_printf(&filled, "%s", path);

    const char *copy = filled.failed ? NULL : ptq_arena_text(arena, filled.data, filled.size);
    ptq_buffer_free(&filled);
    return copy;
}

/* "out/model.onnx" becomes "out/model-openvino.onnx". */
static const char *name_file(const char *path, const char *word, ptq_arena *arena)
{
    const char *name = ptq_path_name(path), *dot = strrchr(name, '.');
    const char *extension = dot && dot > name ? dot : name + strlen(name);

    return ptq_arena_printf(arena, "%.*s-%s%s", (int)(extension - path), path, word, extension);
}

/* It is a .gguf file for one target and a folder for the other, and a name such as "qwen2.5" has a
 * dot but no extension. */
static const char *name_checkpoint(const char *path, ptq_target_name target, ptq_arena *arena)
{
    char *stem = ptq_path_without_slash(path, arena);

    if (!stem)
        return NULL;
    if (ptq_path_has_extension(stem, ".gguf"))
        *strrchr(stem, '.') = 0;
    return ptq_arena_printf(arena, "%s-%s%s", stem, ptq_target_word(target),
                            target == PTQ_TARGET_GGUF ? ".gguf" : "");
}

/* NULL when memory runs out. */
static const char *path_for(const ptq_key *key, const ptq_options *options, ptq_target_name target,
                            ptq_arena *arena)
{
    const char *path = ptq_key_path(key, options), *word = ptq_target_word(target);

    if (strstr(path, placeholder))
        return fill_placeholders(path, word, arena);
    if (!options->more_targets.count || !ptq_key_is_written(key) || ptq_key_is_shared(key))
        return path;
    if (path == options->output &&
        (target == PTQ_TARGET_GGUF || target == PTQ_TARGET_COMPRESSED_TENSORS))
        return name_checkpoint(path, target, arena);
    return name_file(path, word, arena);
}

ptq_status ptq_options_for_target(const ptq_options *options, size_t index, ptq_arena *arena,
                                  ptq_options *own, ptq_error *err)
{
    ptq_options copy = *options;

    copy.arena = (ptq_arena){0};
    copy.target = index ? options->more_targets.items[index - 1] : options->target;
    copy.more_targets.count = 0;
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        if (!ptq_key_path(key, options))
            continue;
        const char *path = path_for(key, options, copy.target, arena);

        PTQ_TRY_MEMORY(path, err);
        ptq_key_set_path(key, &copy, path);
    }
    *own = copy;
    return PTQ_OK;
}

ptq_status ptq_options_require_one_target(const ptq_options *options, const char *remedy,
                                          ptq_error *err)
{
    if (!options->more_targets.count)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_CONFIG, "%s%starget lists %zu runtimes, and this takes one; %s",
                    options->source ? options->source : "", options->source ? ": " : "",
                    ptq_options_target_count(options), remedy);
}
