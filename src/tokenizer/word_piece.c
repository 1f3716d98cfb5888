/* WordPiece takes the longest piece again and again. WordLevel knows only whole words. */
#include "tokenizer/steps.h"

/* The step's text marks the pieces after the first, and its mode is the most characters. */
static ptq_status encode_pieces(const ptq_step *step, ptq_encoder *encoder, ptq_piece word)
{
    const ptq_trie *vocabulary = &encoder->tokenizer->vocabulary;
    const uint32_t continuing = ptq_trie_walk(vocabulary, PTQ_TRIE_ROOT, step->text);
    const size_t before = encoder->tokens->count;
    size_t characters = 0;

    for (size_t at = 0; at < word.size; at++)
        characters += !ptq_utf8_continues(word.data[at]);
    if (characters > (size_t)step->mode)
        return ptq_emit(encoder, PTQ_ABSENT, word, 0);
    for (size_t at = 0, size = 0; at < word.size; at += size) {
        const uint32_t id = ptq_trie_longest(vocabulary, at ? continuing : PTQ_TRIE_ROOT,
                                             ptq_bytes_at(word, at, word.size), &size);

        if (id == PTQ_ABSENT) {
            encoder->tokens->count = before;
            return ptq_emit(encoder, PTQ_ABSENT, word, 0);
        }
        PTQ_TRY(ptq_emit(encoder, id, word, at));
    }
    return PTQ_OK;
}

static ptq_status encode_whole(const ptq_step *step, ptq_encoder *encoder, ptq_piece word)
{
    const ptq_bytes text = {word.data, word.size};

    (void)step;
    return ptq_emit(encoder, ptq_trie_get(&encoder->tokenizer->vocabulary, text), word, 0);
}

ptq_status ptq_read_word_piece(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    const size_t longest = ptq_json_count(json_object_get(part, "max_input_chars_per_word"));
    ptq_step step = {encode_pieces, .mode = (int)PTQ_MIN(longest, INT32_MAX)};

    PTQ_TRY(ptq_read_vocabulary(tokenizer, part, err));
    PTQ_TRY(
        ptq_read_optional(part, "continuing_subword_prefix", &tokenizer->arena, &step.text, err));
    return ptq_add_step(tokenizer, step, err);
}

ptq_status ptq_read_word_level(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    PTQ_TRY(ptq_read_vocabulary(tokenizer, part, err));
    return ptq_add_step(tokenizer, (ptq_step){.run = encode_whole}, err);
}
