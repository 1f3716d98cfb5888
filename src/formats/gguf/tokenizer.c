#include "formats/gguf/tokenizer.h"

#include "formats/gguf/splitting.h"
#include "formats/safetensors/chat_template.h"
#include "formats/safetensors/config.h"

#include <string.h>

typedef struct token {
    const char *text;
    int32_t type;
    float score;
} token;

typedef struct converter {
    ptq_gguf_keys *keys;
    const char *folder;
    json_t *tokenizer, *settings, *config;
    ptq_splitting splitting;
    ptq_arena arena;
    token *tokens;
    size_t count;
    ptq_names by_text;
} converter;

static ptq_status set_token(converter *c, const json_t *id, const char *text, int32_t type,
                            ptq_error *err)
{
    const size_t index = ptq_json_count(id);

    if (!text || index >= c->count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "token '%s' has no place among the embedding's %zu rows; check that the "
                        "tokenizer is this model's",
                        text ? text : "", c->count);

    const token *twin = ptq_names_get(&c->by_text, text);
    if (twin && twin != &c->tokens[index])
        return ptq_fail(err, PTQ_ERR_MODEL, "token '%s' has two ids, which llama.cpp refuses",
                        text);
    c->tokens[index] = (token){text, type, 0};
    return ptq_names_set(&c->by_text, &c->arena, text, &c->tokens[index], err);
}

static bool names_a_byte(const char *text)
{
    return strncmp(text, "<0x", 3) == 0 && strspn(text + 3, "0123456789ABCDEF") == 2 &&
           strcmp(text + 5, ">") == 0;
}

/* llama.cpp would print the marks in Gemma's runs of spaces, unless those are ordinary pieces. */
static int32_t type_of_added(const json_t *added, bool pieces)
{
    if (json_is_true(json_object_get(added, "special")))
        return PTQ_TOKEN_CONTROL;
    return pieces && strstr(ptq_json_get_text(added, "content", ""), "▁") ? PTQ_TOKEN_NORMAL
                                                                          : PTQ_TOKEN_USER_DEFINED;
}

static ptq_status list_tokens(converter *c, const json_t *model, ptq_error *err)
{
    const bool pieces = !c->splitting.name;
    const char *text;
    json_t *item;
    size_t index;

    PTQ_NEW(c->tokens, &c->arena, c->count, err);
    json_object_foreach(json_object_get(model, "vocab"), text, item) PTQ_TRY(set_token(
        c, item, text, pieces && names_a_byte(text) ? PTQ_TOKEN_BYTE : PTQ_TOKEN_NORMAL, err));
    json_array_foreach(json_object_get(c->tokenizer, "added_tokens"), index, item)
        PTQ_TRY(set_token(c, json_object_get(item, "id"), ptq_json_get_text(item, "content", NULL),
                          type_of_added(item, pieces), err));
    for (size_t id = 0; id < c->count; id++) {
        if (!c->tokens[id].text)
            c->tokens[id] =
                (token){ptq_arena_printf(&c->arena, "[PAD%zu]", id), PTQ_TOKEN_UNUSED, 0};
        PTQ_TRY_MEMORY(c->tokens[id].text, err);
    }

    token *unknown = ptq_names_get(&c->by_text, ptq_json_get_text(model, "unk_token", ""));
    if (unknown && pieces)
        unknown->type = PTQ_TOKEN_UNKNOWN;
    return PTQ_OK;
}

/* With each U+0000 back in place of its stand-in. */
static void append_token_text(ptq_buffer *bytes, const char *text)
{
    const size_t start = bytes->size;
    uint64_t length = strlen(text);

    ptq_buffer_append(bytes, &length, sizeof length);
    ptq_buffer_append(bytes, text, length);
    if (bytes->failed)
        return;
    length = ptq_json_restore_nuls(bytes->data + start + sizeof length);
    memcpy(bytes->data + start, &length, sizeof length);
    bytes->size = start + sizeof length + length;
}

static void put_tokens(const converter *c)
{
    ptq_gguf_put_list(c->keys, "tokens", PTQ_GGUF_TEXT, c->count);
    for (size_t id = 0; id < c->count; id++)
        append_token_text(&c->keys->bytes, c->tokens[id].text);
    ptq_gguf_put_list(c->keys, "token_type", PTQ_GGUF_I32, c->count);
    for (size_t id = 0; id < c->count; id++)
        ptq_buffer_append(&c->keys->bytes, &c->tokens[id].type, sizeof c->tokens[id].type);
}

/* A merge is written "left right" or ["left", "right"]. Gives both parts around `joint`. */
static ptq_status join_merge(converter *c, const json_t *merge, const char *joint,
                             const char **text, ptq_error *err)
{
    const char *left = json_string_value(json_is_array(merge) ? json_array_get(merge, 0) : merge);
    const char *right = json_string_value(json_array_get(merge, 1));
    const size_t length = left ? strcspn(left, " ") : 0;

    if (left && !right && left[length])
        right = left + length + 1;
    else if (!left || !right || left[length])
        return ptq_fail(err, PTQ_ERR_MODEL, "a merge is not a pair of tokens without spaces");
    *text = ptq_arena_printf(&c->arena, "%.*s%s%s", (int)length, left, joint, right);
    return *text ? PTQ_OK : ptq_no_memory(err);
}

static ptq_status put_merges(converter *c, const json_t *merges, ptq_error *err)
{
    ptq_gguf_put_text(c->keys, "model", "gpt2", strlen("gpt2"));
    ptq_gguf_put_text(c->keys, "pre", c->splitting.name, strlen(c->splitting.name));
    ptq_gguf_put_list(c->keys, "merges", PTQ_GGUF_TEXT, json_array_size(merges));
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        const char *text;

        PTQ_TRY(join_merge(c, json_array_get(merges, rank), " ", &text, err));
        append_token_text(&c->keys->bytes, text);
    }
    return PTQ_OK;
}

/* SentencePiece joins the pair that makes the best-scored token, so an earlier merge scores more.
 */
static ptq_status put_scores(converter *c, const json_t *merges, ptq_error *err)
{
    for (size_t id = 0; id < c->count; id++)
        c->tokens[id].score = -(float)json_array_size(merges);
    for (size_t rank = json_array_size(merges); rank-- > 0;) {
        const char *text;

        PTQ_TRY(join_merge(c, json_array_get(merges, rank), "", &text, err));

        token *made = ptq_names_get(&c->by_text, text);
        if (made)
            made->score = -(float)rank;
    }
    ptq_gguf_put_text(c->keys, "model", "llama", strlen("llama"));
    ptq_gguf_put_flag(c->keys, "add_space_prefix", c->splitting.adds_space);
    ptq_gguf_put_list(c->keys, "scores", PTQ_GGUF_F32, c->count);
    for (size_t id = 0; id < c->count; id++)
        ptq_buffer_append(&c->keys->bytes, &c->tokens[id].score, sizeof c->tokens[id].score);
    return PTQ_OK;
}

/* The tokenizer's settings name the token, or else the model's config gives its id. */
static void put_special(const converter *c, const char *name, const char *config_key,
                        const char *key)
{
    const json_t *listed = ptq_config_token(c->config, config_key);
    const char *text = ptq_json_get_text(
        c->settings, name, ptq_json_get_text(json_object_get(c->settings, name), "content", NULL));
    const token *named = text ? ptq_names_get(&c->by_text, text) : NULL;
    const size_t id =
        named ? (size_t)(named - c->tokens)
              : ptq_json_count(json_is_array(listed) ? json_array_get(listed, 0) : listed);

    if (id < c->count)
        ptq_gguf_put_count(c->keys, key, id);
}

static void put_specials(const converter *c)
{
    const json_t *adds_start = ptq_json_get(c->settings, "add_bos_token");

    put_special(c, "bos_token", "bos_token_id", "bos_token_id");
    put_special(c, "eos_token", "eos_token_id", "eos_token_id");
    put_special(c, "unk_token", "unk_token_id", "unknown_token_id");
    put_special(c, "pad_token", "pad_token_id", "padding_token_id");
    ptq_gguf_put_flag(c->keys, "add_bos_token",
                      adds_start ? json_is_true(adds_start) : c->splitting.adds_start);
}

static ptq_status put_chat_template(converter *c, ptq_error *err)
{
    ptq_bytes template;

    PTQ_TRY(ptq_chat_template_read(c->folder, c->settings, &c->arena, &template, err));
    c->keys->prefix = "tokenizer";
    if (template.data)
        ptq_gguf_put_text(c->keys, "chat_template", (const char *)template.data, template.size);
    return PTQ_OK;
}

static ptq_status put_vocabulary(converter *c, ptq_error *err)
{
    const json_t *model = json_object_get(c->tokenizer, "model");
    const json_t *merges = json_object_get(model, "merges");

    PTQ_TRY(ptq_splitting_identify(c->tokenizer, &c->splitting, err));
    PTQ_TRY(list_tokens(c, model, err));
    c->keys->prefix = "tokenizer.ggml";
    PTQ_TRY(c->splitting.name ? put_merges(c, merges, err) : put_scores(c, merges, err));
    put_tokens(c);
    put_specials(c);
    return PTQ_OK;
}

static ptq_status convert(converter *c, ptq_error *err)
{
    PTQ_TRY(ptq_json_load(c->folder, "tokenizer.json", true, &c->tokenizer, err));
    PTQ_TRY(ptq_json_load(c->folder, "tokenizer_config.json", false, &c->settings, err));
    PTQ_TRY(ptq_json_load(c->folder, "config.json", true, &c->config, err));
    PTQ_TRY_AT(put_vocabulary(c, err), err, "tokenizer.json");
    PTQ_TRY(put_chat_template(c, err));
    return ptq_buffer_check(&c->keys->bytes, err);
}

ptq_status ptq_gguf_put_tokenizer(ptq_gguf_keys *keys, const char *folder, size_t vocabulary,
                                  ptq_error *err)
{
    converter c = {.keys = keys, .folder = folder, .count = vocabulary};
    const ptq_status status = convert(&c, err);

    json_decref(c.tokenizer);
    json_decref(c.settings);
    json_decref(c.config);
    ptq_arena_free(&c.arena);
    return status;
}
