/* Tokens that are found in the text as wholes, before it is split. */
#include "tokenizer/steps.h"

typedef struct added_token {
    uint32_t id;
    bool single_word, strips_left, strips_right;
} added_token;

typedef struct added_tokens {
    ptq_trie by_text; /* places in the list */
    PTQ_LIST(added_token) list;
} added_tokens;

static bool is_space(const uint8_t *character)
{
    const int32_t code = ptq_utf8_code(character);
    const utf8proc_category_t category = utf8proc_category(code);

    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static ptq_status touches_word(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece,
                               size_t first, size_t end, bool *touches)
{
    const ptq_bytes before =
        ptq_bytes_at(piece, first ? ptq_utf8_previous(piece.data, first) : 0, first);
    const ptq_bytes after =
        ptq_bytes_at(piece, end, end < piece.size ? end + ptq_utf8_size(piece.data[end]) : end);
    size_t found, unused;

    PTQ_TRY(ptq_pattern_find(step->pattern, encoder, before, 0, &found, &unused));
    if (found == SIZE_MAX)
        PTQ_TRY(ptq_pattern_find(step->pattern, encoder, after, 0, &found, &unused));
    *touches = found != SIZE_MAX;
    return PTQ_OK;
}

/* Passes on the text from `*done` up to the token, less the spaces that the token takes. */
static ptq_status take_token(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece,
                             const added_token *token, size_t first, size_t end, size_t *done)
{
    while (token->strips_left && first > *done &&
           is_space(piece.data + ptq_utf8_previous(piece.data, first)))
        first = ptq_utf8_previous(piece.data, first);
    if (token->strips_right)
        for (end = PTQ_MAX(end, *done); end < piece.size && is_space(piece.data + end);)
            end += ptq_utf8_size(piece.data[end]);
    if (first > *done)
        PTQ_TRY(ptq_pass_on(step, encoder, ptq_slice(piece, *done, first)));
    *done = end;
    return ptq_emit(encoder, token->id, piece, first);
}

/* The leftmost first, and of those the longest. */
static ptq_status find_tokens(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    const added_tokens *tokens = step->table;
    size_t done = 0;

    for (size_t at = 0, size; tokens && at < piece.size; at += size) {
        bool is_inside_word = false;

        size = 1;
        const uint32_t found = ptq_trie_longest(&tokens->by_text, PTQ_TRIE_ROOT,
                                                ptq_bytes_at(piece, at, piece.size), &size);
        if (found == PTQ_ABSENT)
            continue;
        if (tokens->list.items[found].single_word)
            PTQ_TRY(touches_word(step, encoder, piece, at, at + size, &is_inside_word));
        if (!is_inside_word)
            PTQ_TRY(
                take_token(step, encoder, piece, &tokens->list.items[found], at, at + size, &done));
    }
    return ptq_pass_on(step, encoder, ptq_slice(piece, done, piece.size));
}

ptq_status ptq_add_token_finder(ptq_tokenizer *tokenizer, ptq_error *err)
{
    return ptq_add_matching_step(tokenizer, (ptq_step){.run = find_tokens},
                                 "[" PTQ_WORD_CHARACTERS "]", NULL, err);
}

static ptq_status keep_text(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    ptq_bytes *kept = encoder->model_state;

    (void)step;
    if (piece.size > PTQ_MOST_TOKEN_BYTES)
        return ptq_fail(encoder->err, PTQ_ERR_MODEL, "a token grows past %d bytes",
                        PTQ_MOST_TOKEN_BYTES);
    *kept = (ptq_bytes){ptq_arena_copy(encoder->arena, piece.data, piece.size), piece.size};
    return kept->data ? PTQ_OK : ptq_no_memory(encoder->err);
}

/* Takes a token's text through the steps between the two that find tokens. */
static ptq_status normalize(ptq_tokenizer *tokenizer, size_t after_normalizers, ptq_bytes *text,
                            ptq_error *err)
{
    ptq_step steps[PTQ_MOST_TOKENIZER_STEPS];
    const ptq_bytes given = *text;
    ptq_encoder encoder = {.tokenizer = tokenizer,
                           .steps = steps + 1,
                           .model_state = text,
                           .arena = &tokenizer->arena,
                           .err = err};

    memcpy(steps, tokenizer->steps, sizeof steps);
    steps[after_normalizers].run = keep_text;
    text->size = 0;
    return ptq_encoder_run(&encoder, given);
}

/* Like `tokenizers`, it numbers new tokens in their order, whatever ids the file gives them. */
static ptq_status number(ptq_tokenizer *tokenizer, ptq_bytes text, ptq_trie *new_ids, size_t *count,
                         uint32_t *id, ptq_error *err)
{
    *id = PTQ_MIN(ptq_trie_get(&tokenizer->vocabulary, text), ptq_trie_get(new_ids, text));
    if (*id != PTQ_ABSENT)
        return PTQ_OK;
    *id = (uint32_t)(tokenizer->facts.vocabulary + (*count)++);
    return ptq_trie_set(new_ids, text, *id, &tokenizer->arena, err);
}

ptq_status ptq_read_added_tokens(ptq_tokenizer *tokenizer, const json_t *list,
                                 size_t after_normalizers, ptq_error *err)
{
    ptq_arena *arena = &tokenizer->arena;
    added_tokens *sets; /* as they are, and normalized */
    ptq_trie new_ids = {0};
    size_t new_count = 0;

    PTQ_NEW(sets, arena, 2, err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const bool normalized = ptq_read_flag(entry, "normalized", false);
        added_tokens *set = &sets[normalized];
        added_token token = {.single_word = ptq_read_flag(entry, "single_word", false),
                             .strips_left = ptq_read_flag(entry, "lstrip", false),
                             .strips_right = ptq_read_flag(entry, "rstrip", false)};
        ptq_bytes text;

        PTQ_TRY(ptq_read_string(json_object_get(entry, "content"), "a token", arena, &text, err));
        if (!text.size)
            continue;
        PTQ_TRY(number(tokenizer, text, &new_ids, &new_count, &token.id, err));
        if (ptq_json_says(entry, "content", "<pad>") || ptq_json_says(entry, "content", "[PAD]"))
            tokenizer->facts.padding.id = token.id;
        if (normalized)
            PTQ_TRY(normalize(tokenizer, after_normalizers, &text, err));
        PTQ_TRY(ptq_trie_set(&set->by_text, text, (uint32_t)set->list.count, arena, err));
        PTQ_PUSH(set->list, arena, err, token);
        tokenizer->steps[normalized ? after_normalizers : 0].table = set;
    }
    return PTQ_OK;
}
