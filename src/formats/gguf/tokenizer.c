#include "formats/gguf/tokenizer.h"

#include "base/base64.h"
#include "formats/gguf/splitting.h"
#include "formats/safetensors/chat_template.h"
#include "formats/safetensors/config.h"
#include "tokenizer/tokenizer.h"

#include <math.h>
#include <string.h>

typedef struct token {
    const char *text;
    int32_t type;
    float score;
} token;

typedef struct converter {
    ptq_gguf_keys *keys;
    const char *folder;
    const ptq_decoder *decoder;
    ptq_tokenizer *reader; /* for the tokens around a text, where a model pools them */
    json_t *tokenizer, *settings, *config;
    ptq_splitting splitting;
    ptq_arena arena;
    token *tokens, *unknown;
    size_t count;
    ptq_names by_text;
} converter;

static ptq_status set_token(converter *c, size_t index, const char *text, int32_t type,
                            ptq_error *err)
{
    if (!text || index >= c->count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "token '%s' has no place among the embedding's %zu rows; check that the "
                        "tokenizer is this model's",
                        text ? text : "", c->count);

    const token *twin = ptq_names_get(&c->by_text, text);
    if (twin && twin != &c->tokens[index])
        return ptq_fail(err, PTQ_ERR_MODEL, "token '%s' has two ids, which llama.cpp refuses",
                        text);
    c->tokens[index] = (token){text, type, c->tokens[index].score};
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
    const bool pieces = !c->splitting.name && c->splitting.scheme == PTQ_BY_MERGES;
    const char *text;
    json_t *item;
    size_t index;

    PTQ_NEW(c->tokens, &c->arena, c->count, err);
    json_object_foreach(json_object_get(model, "vocab"), text, item)
        PTQ_TRY(set_token(c, ptq_json_count(item), text,
                          pieces && names_a_byte(text) ? PTQ_TOKEN_BYTE : PTQ_TOKEN_NORMAL, err));
    json_array_foreach(json_object_get(model, "vocab"), index, item)
    {
        PTQ_TRY(
            set_token(c, index, json_string_value(json_array_get(item, 0)), PTQ_TOKEN_NORMAL, err));
        c->tokens[index].score =
            (float)fmax(fmin(json_number_value(json_array_get(item, 1)), 1e30), -1e30);
    }
    json_array_foreach(json_object_get(c->tokenizer, "added_tokens"), index, item) PTQ_TRY(
        set_token(c, ptq_json_count(json_object_get(item, "id")),
                  ptq_json_get_text(item, "content", NULL), type_of_added(item, pieces), err));
    for (size_t id = 0; id < c->count; id++) {
        if (!c->tokens[id].text)
            c->tokens[id] =
                (token){ptq_arena_printf(&c->arena, "[PAD%zu]", id), PTQ_TOKEN_UNUSED, 0};
        PTQ_TRY_MEMORY(c->tokens[id].text, err);
    }

    const size_t unknown = ptq_json_count(ptq_json_get(model, "unk_id"));
    c->unknown = unknown < c->count
                     ? &c->tokens[unknown]
                     : ptq_names_get(&c->by_text, ptq_json_get_text(model, "unk_token", ""));
    if (c->unknown && !c->splitting.name)
        c->unknown->type = PTQ_TOKEN_UNKNOWN;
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

static ptq_status put_merges(converter *c, const char *model, const json_t *merges, ptq_error *err)
{
    ptq_gguf_put_text(c->keys, "model", model, strlen(model));
    if (c->splitting.name)
        ptq_gguf_put_text(c->keys, "pre", c->splitting.name, strlen(c->splitting.name));
    ptq_gguf_put_list(c->keys, "merges", PTQ_GGUF_TEXT, json_array_size(merges));
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        const char *text;

        PTQ_TRY(join_merge(c, json_array_get(merges, rank), " ", &text, err));
        append_token_text(&c->keys->bytes, text);
    }
    return PTQ_OK;
}

static void put_pieces(const converter *c, const char *model)
{
    ptq_gguf_put_text(c->keys, "model", model, strlen(model));
    ptq_gguf_put_flag(c->keys, "add_space_prefix", c->splitting.adds_space);
    ptq_gguf_put_list(c->keys, "scores", PTQ_GGUF_F32, c->count);
    for (size_t id = 0; id < c->count; id++)
        ptq_buffer_append(&c->keys->bytes, &c->tokens[id].score, sizeof c->tokens[id].score);
}

static ptq_status put_unigram(converter *c, ptq_error *err)
{
    uint8_t *table;

    put_pieces(c, "t5");
    ptq_gguf_put_flag(c->keys, "remove_extra_whitespaces", c->splitting.joins_spaces);
    if (!c->splitting.charsmap)
        return PTQ_OK;
    PTQ_NEW(table, &c->arena, strlen(c->splitting.charsmap), err);

    const size_t size = ptq_base64_decode(c->splitting.charsmap, table);
    ptq_gguf_put_list(c->keys, "precompiled_charsmap", PTQ_GGUF_U8, size);
    ptq_buffer_append(&c->keys->bytes, table, size);
    return PTQ_OK;
}

/* llama.cpp marks the pieces that start a word, where WordPiece marks the others. */
static ptq_status put_word_pieces(converter *c, ptq_error *err)
{
    ptq_gguf_put_text(c->keys, "model", "bert", strlen("bert"));
    for (token *t = c->tokens; t < c->tokens + c->count; t++) {
        const bool continues = strncmp(t->text, "##", 2) == 0 && t->text[2];

        if (t->type == PTQ_TOKEN_NORMAL)
            PTQ_TRY_MEMORY(t->text = continues ? t->text + 2
                                               : ptq_arena_printf(&c->arena, "▁%s", t->text),
                           err);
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
    put_pieces(c, "llama");
    return PTQ_OK;
}

static ptq_status put_bpe(converter *c, const json_t *merges, ptq_error *err)
{
    /* llama.cpp prints no control token, and has to see these to tell thoughts and calls apart. */
    static const char *const shown[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                        "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                        "<|\"|>"};

    if (c->splitting.name)
        return put_merges(c, "gpt2", merges, err);
    if (!c->decoder->family->gguf.merges_pieces || c->splitting.adds_space)
        return put_scores(c, merges, err);
    for (size_t i = 0; i < PTQ_COUNT(shown); i++) {
        token *marker = ptq_names_get(&c->by_text, shown[i]);

        if (marker)
            marker->type = PTQ_TOKEN_USER_DEFINED;
    }
    ptq_gguf_put_flag(c->keys, "add_space_prefix", false);
    return put_merges(c, PTQ_GGUF_MERGED_PIECES, merges, err);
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

/* A pooled result depends on the tokens around the text, so they are those that the tokenizer adds,
 * whatever its settings call them. */
static ptq_status put_ends(converter *c, ptq_error *err)
{
    PTQ_TRY(ptq_tokenizer_from_json(c->tokenizer, &c->reader, err));

    const ptq_tokenizer_facts *facts = ptq_tokenizer_facts_of(c->reader);
    const ptq_tokens first = facts->opening, last = facts->closing;
    const size_t least = c->splitting.scheme == PTQ_BY_WORD_PIECE;
    if (PTQ_MAX(first.count, last.count) > 1 || PTQ_MIN(first.count, last.count) < least)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "llama.cpp cannot put %zu tokens before such a text and %zu after it; use "
                        "the target compressed-tensors",
                        first.count, last.count);
    ptq_gguf_put_flag(c->keys, "add_bos_token", first.count);
    ptq_gguf_put_flag(c->keys, "add_eos_token", last.count);
    if (first.count)
        ptq_gguf_put_count(c->keys, "bos_token_id", first.items->id);
    if (last.count) {
        ptq_gguf_put_count(c->keys, "eos_token_id", last.items->id);
        ptq_gguf_put_count(c->keys, "seperator_token_id", last.items->id); /* spelled so */
    } else {
        put_special(c, "eos_token", "eos_token_id", "eos_token_id");
    }
    if (c->unknown)
        ptq_gguf_put_count(c->keys, "unknown_token_id", (size_t)(c->unknown - c->tokens));
    put_special(c, "pad_token", "pad_token_id", "padding_token_id");
    return PTQ_OK;
}

/* llama.cpp joins the texts of a pair with a closing token, and by this flag with a separator too.
 */
static ptq_status put_pair(converter *c, ptq_error *err)
{
    const ptq_tokenizer_facts *facts = ptq_tokenizer_facts_of(c->reader);
    ptq_tokens pair;

    if (!c->decoder->family->is_encoder)
        return PTQ_OK;
    PTQ_TRY(
        ptq_add_special_tokens(c->reader, (ptq_tokens[2]){0}, 2, SIZE_MAX, &c->arena, &pair, err));
    ptq_gguf_put_flag(c->keys, "add_sep_token",
                      pair.count > facts->opening.count + 2 * facts->closing.count);
    ptq_gguf_put_count(c->keys, "token_type_count", c->decoder->segments);
    return PTQ_OK;
}

static ptq_status put_chat_template(converter *c, ptq_error *err)
{
    const char *const *parts = c->decoder->family->rerank_prompt;
    ptq_bytes template;

    PTQ_TRY(ptq_chat_template_read(c->folder, c->settings, &c->arena, &template, err));
    c->keys->prefix = "tokenizer";
    if (template.data)
        ptq_gguf_put_text(c->keys, "chat_template", (const char *)template.data, template.size);
    if (c->decoder->pooling.type != PTQ_POOLS_TO_RANK || !parts[0])
        return PTQ_OK;

    const char *prompt =
        ptq_arena_printf(&c->arena, "%s{query}%s{document}%s", parts[0], parts[1], parts[2]);
    PTQ_TRY_MEMORY(prompt, err);
    ptq_gguf_put_text(c->keys, "chat_template.rerank", prompt, strlen(prompt));
    return PTQ_OK;
}

static ptq_status put_vocabulary(converter *c, ptq_error *err)
{
    const json_t *model = json_object_get(c->tokenizer, "model");
    const json_t *merges = json_object_get(model, "merges");

    PTQ_TRY(ptq_splitting_identify(c->tokenizer, &c->splitting, err));
    PTQ_TRY(list_tokens(c, model, err));
    c->keys->prefix = "tokenizer.ggml";
    if (c->splitting.scheme == PTQ_BY_MERGES)
        PTQ_TRY(put_bpe(c, merges, err));
    else if (!c->decoder->pooling.type)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "for a language model only BPE is supported; convert it with llama.cpp's "
                        "convert_hf_to_gguf.py, and quantize that file");
    else
        PTQ_TRY(c->splitting.scheme == PTQ_BY_UNIGRAM ? put_unigram(c, err)
                                                      : put_word_pieces(c, err));
    put_tokens(c);
    if (!c->decoder->pooling.type) {
        put_specials(c);
        return PTQ_OK;
    }
    PTQ_TRY(put_ends(c, err));
    return put_pair(c, err);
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

ptq_status ptq_gguf_put_tokenizer(ptq_gguf_keys *keys, const char *folder,
                                  const ptq_decoder *decoder, ptq_error *err)
{
    converter c = {
        .keys = keys, .folder = folder, .decoder = decoder, .count = decoder->vocabulary};
    const ptq_status status = convert(&c, err);

    ptq_tokenizer_free(c.reader);
    json_decref(c.tokenizer);
    json_decref(c.settings);
    json_decref(c.config);
    ptq_arena_free(&c.arena);
    return status;
}
