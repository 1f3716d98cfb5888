#include "formats/gguf/origin.h"

#include "base/files/mapping.h"
#include "base/files/paths.h"
#include "base/limits.h"
#include "config/document.h"
#include "formats/safetensors/json.h"

#include <fnmatch.h>
#include <string.h>

static void cut_last_name(char *path)
{
    *strrchr(path, '/') = 0;
}

const char *ptq_checkpoint_name(const char *folder, ptq_arena *arena)
{
    const char *resolved = ptq_path_resolve(folder, arena);
    char *path = resolved ? ptq_path_without_slash(resolved, arena) : NULL;

    if (!path)
        return NULL;
    if (fnmatch("*/models--*/snapshots/*", path, 0) != 0)
        return ptq_path_name(path);
    while (strncmp(ptq_path_name(path), "models--", strlen("models--")) != 0)
        cut_last_name(path);

    const char *name = ptq_path_name(path); /* models--OWNER--NAME */
    for (const char *mark; (mark = strstr(name, "--"));)
        name = mark + strlen("--");
    return name;
}

/* From the line "---" that starts the text to the next one. */
static ptq_bytes front_matter(ptq_bytes text)
{
    text = ptq_after_byte_order_mark(text);
    while (text.size && strchr(" \t\r\n", *text.data))
        text = (ptq_bytes){text.data + 1, text.size - 1};
    if (text.size < strlen("---") || memcmp(text.data, "---", strlen("---")) != 0)
        return (ptq_bytes){0};

    const uint8_t *end = memmem(text.data, text.size, "\n---", strlen("\n---"));
    return (ptq_bytes){text.data, end ? (size_t)(end + 1 - text.data) : 0};
}

/* The texts of a list, or one by itself. */
static ptq_status list_texts(ptq_document *card, const yaml_node_t *node, ptq_paths *texts,
                             ptq_error *err)
{
    const bool is_list = node->type == YAML_SEQUENCE_NODE;
    const yaml_node_item_t *items = is_list ? node->data.sequence.items.start : NULL;

    for (ptrdiff_t i = 0; i < (is_list ? node->data.sequence.items.top - items : 1); i++) {
        const char *text =
            ptq_yaml_text(is_list ? yaml_document_get_node(&card->yaml, items[i]) : node);

        if (text && *text && strlen(text) <= PTQ_MOST_CARD_TEXT &&
            texts->count < PTQ_MOST_CARD_ITEMS)
            PTQ_PUSH(*texts, &card->arena, err, text);
    }
    return PTQ_OK;
}

static ptq_status put_joined(ptq_gguf_keys *keys, const char *name, const ptq_paths *texts,
                             ptq_arena *arena, ptq_error *err)
{
    const char *joined = texts->items[0];

    for (size_t i = 1; i < texts->count; i++)
        PTQ_TRY_MEMORY(joined = ptq_arena_printf(arena, "%s,%s", joined, texts->items[i]), err);
    keys->prefix = "general";
    ptq_gguf_put_text(keys, name, joined, strlen(joined));
    return PTQ_OK;
}

/* Each is "OWNER/NAME" on the hub, or some other text that then is its name. */
static ptq_status put_base_models(ptq_gguf_keys *keys, const ptq_paths *models, ptq_arena *arena,
                                  ptq_error *err)
{
    keys->prefix = "general";
    ptq_gguf_put_count(keys, "base_model.count", models->count);
    for (size_t i = 0; i < models->count; i++) {
        const char *id = models->items[i], *slash = strchr(id, '/');
        const bool on_hub = slash && slash > id && !strchr(slash + 1, '/');
        const char *name = on_hub ? slash + 1 : id;
        const char *url = ptq_arena_printf(arena, "https://huggingface.co/%s", id);

        keys->prefix = ptq_arena_printf(arena, "general.base_model.%zu", i);
        PTQ_TRY_MEMORY(url && keys->prefix, err);
        ptq_gguf_put_text(keys, "name", name, strlen(name));
        if (on_hub) {
            ptq_gguf_put_text(keys, "organization", id, (size_t)(slash - id));
            ptq_gguf_put_text(keys, "repo_url", url, strlen(url));
        }
    }
    return PTQ_OK;
}

static ptq_status put_entry(ptq_gguf_keys *keys, ptq_document *card, const ptq_entry *entry,
                            ptq_error *err)
{
    static const char *const licence_keys[][2] = {
        {"license", "license"}, {"license_name", "license.name"}, {"license_link", "license.link"}};
    ptq_paths texts = {0};

    PTQ_TRY(list_texts(card, entry->value, &texts, err));
    if (texts.count && strcmp(entry->name, "base_model") == 0)
        return put_base_models(keys, &texts, &card->arena, err);
    for (size_t i = 0; texts.count && i < PTQ_COUNT(licence_keys); i++)
        if (strcmp(entry->name, licence_keys[i][0]) == 0)
            return put_joined(keys, licence_keys[i][1], &texts, &card->arena, err);
    return PTQ_OK;
}

static ptq_status put_card(ptq_gguf_keys *keys, ptq_document *card, ptq_bytes text, ptq_error *err)
{
    ptq_entries entries;

    PTQ_TRY(ptq_document_parse(card, text, err));

    const yaml_node_t *root = yaml_document_get_root_node(&card->yaml);
    if (!root)
        return PTQ_OK;
    PTQ_TRY(ptq_document_entries(card, root, &entries, err));
    for (size_t i = 0; i < entries.count; i++)
        PTQ_TRY(put_entry(keys, card, &entries.items[i], err));
    return PTQ_OK;
}

static ptq_status put_name(ptq_gguf_keys *keys, const char *folder, ptq_arena *arena,
                           ptq_error *err)
{
    const char *name = ptq_checkpoint_name(folder, arena);

    PTQ_TRY_MEMORY(name, err);
    keys->prefix = "general";
    ptq_gguf_put_text(keys, "name", name, strlen(name));
    return PTQ_OK;
}

ptq_status ptq_gguf_put_origin(ptq_gguf_keys *keys, const char *folder, ptq_error *err)
{
    ptq_document card = {.origin = "README.md"};
    ptq_bytes file;

    if (ptq_folder_map(folder, card.origin, false, &file, err) == PTQ_ERR_MEMORY)
        return PTQ_ERR_MEMORY;

    const ptq_bytes text = front_matter(file);
    ptq_status status = put_name(keys, folder, &card.arena, err);
    if (status == PTQ_OK && text.size)
        status = put_card(keys, &card, text, err);
    ptq_document_free(&card);
    ptq_file_unmap(&file);
    return status == PTQ_ERR_MEMORY ? status : PTQ_OK;
}
