/* From a tokenizer.json to its steps. */
#include "base/files/mapping.h"
#include "tokenizer/steps.h"

#include <stdlib.h>
#include <sys/stat.h>

ptq_status ptq_add_step(ptq_tokenizer *tokenizer, ptq_step step, ptq_error *err)
{
    if (tokenizer->step_count == PTQ_MOST_TOKENIZER_STEPS)
        return ptq_fail(err, PTQ_ERR_MODEL, "the tokenizer has more than %d steps",
                        PTQ_MOST_TOKENIZER_STEPS);
    tokenizer->steps[tokenizer->step_count++] = step;
    return PTQ_OK;
}

ptq_status ptq_add_matching_step(ptq_tokenizer *tokenizer, ptq_step step, const char *expression,
                                 const json_t *part, ptq_error *err)
{
    const json_t *given = json_object_get(part, "pattern");
    const json_t *literal = json_object_get(given, "String");
    ptq_bytes text = ptq_bytes_of_text(expression ? expression : "");

    if (!expression)
        PTQ_TRY(ptq_read_string(literal ? literal : json_object_get(given, "Regex"), "pattern",
                                &tokenizer->arena, &text, err));
    PTQ_TRY(ptq_add_step(tokenizer, step, err));
    return ptq_pattern_compile(text, literal, &tokenizer->steps[tokenizer->step_count - 1].pattern,
                               err);
}

static ptq_status copy_text(const char *given, const char *what, ptq_arena *arena, ptq_bytes *text,
                            ptq_error *err)
{
    if (!given)
        return ptq_fail(err, PTQ_ERR_MODEL, "%s is not a string; download it again", what);
    if (strlen(given) > PTQ_MOST_TOKEN_BYTES)
        return ptq_fail(err, PTQ_ERR_MODEL, "%s has more than %d bytes", what,
                        PTQ_MOST_TOKEN_BYTES);

    char *copy = ptq_arena_text(arena, given, strlen(given));
    PTQ_TRY_MEMORY(copy, err);
    *text = (ptq_bytes){(const uint8_t *)copy, ptq_json_restore_nuls(copy)};
    return PTQ_OK;
}

ptq_status ptq_read_string(const json_t *string, const char *what, ptq_arena *arena,
                           ptq_bytes *text, ptq_error *err)
{
    return copy_text(json_string_value(string), what, arena, text, err);
}

ptq_status ptq_read_optional(const json_t *part, const char *key, ptq_arena *arena, ptq_bytes *text,
                             ptq_error *err)
{
    return copy_text(ptq_json_get_text(part, key, ""), key, arena, text, err);
}

ptq_status ptq_read_id(const json_t *number, const char *what, uint32_t *id, ptq_error *err)
{
    if (ptq_json_count(number) > INT32_MAX)
        return ptq_fail(err, PTQ_ERR_MODEL, "%.80s has no valid id; download it again", what);
    *id = (uint32_t)ptq_json_count(number);
    return PTQ_OK;
}

ptq_status ptq_read_vocabulary(ptq_tokenizer *tokenizer, const json_t *model, ptq_error *err)
{
    json_t *ids = json_object_get(model, "vocab"), *number;
    const char *key;
    ptq_bytes text;
    uint32_t id;

    json_object_foreach(ids, key, number)
    {
        PTQ_TRY(copy_text(key, "a token", &tokenizer->arena, &text, err));
        PTQ_TRY(ptq_read_id(number, "a token", &id, err));
        PTQ_TRY(ptq_trie_set(&tokenizer->vocabulary, text, id, &tokenizer->arena, err));
    }
    tokenizer->facts.vocabulary = json_object_size(ids);
    PTQ_TRY(ptq_read_optional(model, "unk_token", &tokenizer->arena, &text, err));
    if (text.size)
        tokenizer->unknown = ptq_trie_get(&tokenizer->vocabulary, text);
    return PTQ_OK;
}

static ptq_status read_as(ptq_tokenizer *tokenizer, const json_t *part, const char *role,
                          const char *name, const ptq_part_type *types, ptq_error *err)
{
    while (types->name && strcmp(types->name, name) != 0)
        types++;
    if (!types->name)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "the %s '%.40s' is not supported; tokenize the text yourself, and give "
                        "arrays",
                        role, name);
    PTQ_TRY_AT(types->read(tokenizer, part, err), err, "%s %s", role, name);
    return PTQ_OK;
}

/* A Sequence has its parts under the key `list`. jansson bounds the depth. */
static ptq_status read_part(ptq_tokenizer *tokenizer, const json_t *part, const char *role,
                            const char *list, const ptq_part_type *types, ptq_error *err)
{
    const json_t *parts = json_object_get(part, list);

    if (part && !json_is_array(parts))
        return read_as(tokenizer, part, role, ptq_json_get_text(part, "type", ""), types, err);
    for (size_t i = 0; i < json_array_size(parts); i++)
        PTQ_TRY(read_part(tokenizer, json_array_get(parts, i), role, list, types, err));
    return PTQ_OK;
}

/* Older files do not state it. */
static const char *implied_model_type(const json_t *model)
{
    if (json_object_get(model, "merges"))
        return "BPE";
    if (json_is_array(json_object_get(model, "vocab")))
        return "Unigram";
    return json_object_get(model, "continuing_subword_prefix") ? "WordPiece" : "WordLevel";
}

static ptq_status read_model(ptq_tokenizer *tokenizer, const json_t *model, ptq_error *err)
{
    static const ptq_part_type types[] = {{"BPE", ptq_read_bpe},
                                          {"Unigram", ptq_read_unigram},
                                          {"WordLevel", ptq_read_word_level},
                                          {"WordPiece", ptq_read_word_piece},
                                          {0}};
    const bool falls_back = ptq_read_flag(model, "byte_fallback", false);

    tokenizer->unknown = PTQ_ABSENT;
    PTQ_TRY(read_as(tokenizer, model, "model",
                    ptq_json_get_text(model, "type", implied_model_type(model)), types, err));
    if (!tokenizer->facts.vocabulary)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "it has no model with a vocab; give the tokenizer.json of the model");
    for (unsigned byte = 0; byte < PTQ_COUNT(tokenizer->bytes); byte++) {
        char name[8];

        snprintf(name, sizeof name, "<0x%02X>", byte);
        tokenizer->bytes[byte] =
            falls_back ? ptq_trie_get(&tokenizer->vocabulary, ptq_bytes_of_text(name)) : PTQ_ABSENT;
    }
    return PTQ_OK;
}

static ptq_status read_padding(const json_t *padding, ptq_tokenizer_facts *facts, ptq_error *err)
{
    if (!padding)
        return PTQ_OK;
    facts->pads_left = ptq_json_says(padding, "direction", "Left");
    PTQ_TRY(ptq_read_id(json_object_get(padding, "pad_id"), "padding", &facts->padding.id, err));
    return ptq_read_id(json_object_get(padding, "pad_type_id"), "the type of padding",
                       &facts->padding.type, err);
}

static ptq_status read_parts(ptq_tokenizer *tokenizer, const json_t *root, ptq_error *err)
{
    PTQ_TRY(ptq_add_token_finder(tokenizer, err));
    PTQ_TRY(read_part(tokenizer, ptq_json_get(root, "normalizer"), "normalizer", "normalizers",
                      ptq_normalizers, err));

    const size_t after_normalizers = tokenizer->step_count;
    PTQ_TRY(ptq_add_token_finder(tokenizer, err));
    PTQ_TRY(read_part(tokenizer, ptq_json_get(root, "pre_tokenizer"), "pre_tokenizer",
                      "pretokenizers", ptq_pre_tokenizers, err));
    PTQ_TRY(read_model(tokenizer, json_object_get(root, "model"), err));
    PTQ_TRY_AT(ptq_read_added_tokens(tokenizer, json_object_get(root, "added_tokens"),
                                     after_normalizers, err),
               err, "added_tokens");
    PTQ_TRY(read_part(tokenizer, ptq_json_get(root, "post_processor"), "post_processor",
                      "processors", ptq_post_processors, err));
    PTQ_TRY(ptq_finish_templates(tokenizer, err));
    return read_padding(ptq_json_get(root, "padding"), &tokenizer->facts, err);
}

ptq_status ptq_tokenizer_from_json(const json_t *root, ptq_tokenizer **tokenizer, ptq_error *err)
{
    ptq_tokenizer *read = calloc(1, sizeof *read);

    PTQ_TRY_MEMORY(read, err);

    const ptq_status status = read_parts(read, root, err);
    if (status == PTQ_OK)
        *tokenizer = read;
    else
        ptq_tokenizer_free(read);
    return status;
}

static ptq_status read_file(const char *path, ptq_arena *scratch, ptq_tokenizer **tokenizer,
                            ptq_error *err)
{
    struct stat about;
    json_t *root = NULL;
    ptq_bytes file;

    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode))
        PTQ_TRY_MEMORY(path = ptq_arena_printf(scratch, "%s/tokenizer.json", path), err);
    PTQ_TRY(ptq_file_map(path, PTQ_ERR_MODEL, &file, err));

    ptq_status status =
        file.size > PTQ_MOST_TOKENIZER_BYTES
            ? ptq_fail(err, PTQ_ERR_MODEL, "it has more than %d MiB; give a tokenizer.json",
                       PTQ_MOST_TOKENIZER_BYTES >> 20)
            : ptq_json_parse_model_file(ptq_after_byte_order_mark(file), &root, err);
    ptq_file_unmap(&file);
    if (status == PTQ_OK)
        status = ptq_tokenizer_from_json(root, tokenizer, err);
    json_decref(root);
    PTQ_TRY_AT(status, err, "%s", path);
    return PTQ_OK;
}

ptq_status ptq_tokenizer_read(const char *path, ptq_tokenizer **tokenizer, ptq_error *err)
{
    ptq_arena scratch = {0};
    const ptq_status status = read_file(path, &scratch, tokenizer, err);

    ptq_arena_free(&scratch);
    return status;
}

void ptq_tokenizer_free(ptq_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    for (size_t i = 0; i < tokenizer->step_count; i++)
        pcre2_code_free(tokenizer->steps[i].pattern);
    ptq_arena_free(&tokenizer->arena);
    free(tokenizer);
}

const ptq_tokenizer_facts *ptq_tokenizer_facts_of(const ptq_tokenizer *tokenizer)
{
    return &tokenizer->facts;
}
