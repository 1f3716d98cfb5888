/* Unigram: of all the ways to cut a word into tokens, the one whose scores have the highest sum. */
#include "tokenizer/steps.h"

#include <math.h>

/* An unknown character scores this much below the rarest token, as in SentencePiece. */
enum { UNKNOWN_PENALTY = 10 };

typedef struct unigram {
    double *scores; /* by id */
    double unknown_score;
} unigram;

/* The best way to reach a byte of the word. */
typedef struct path {
    double score;
    uint32_t size, id; /* of its last token; the size is 0 until there is a way */
} path;

typedef PTQ_LIST(path) paths;

static void offer(path *best, size_t first, size_t end, uint32_t id, double score)
{
    const path way = {score + best[first].score, (uint32_t)(end - first), id};

    if (!best[end].size || way.score > best[end].score)
        best[end] = way;
}

static void offer_tokens_at(const unigram *model, const ptq_tokenizer *tokenizer, ptq_piece word,
                            size_t first, path *best)
{
    const size_t next = first + ptq_utf8_size(word.data[first]);
    uint32_t node = PTQ_TRIE_ROOT;
    bool is_known = false;

    for (size_t end = first + 1; end <= word.size && node != PTQ_ABSENT; end++) {
        node = ptq_trie_walk(&tokenizer->vocabulary, node, ptq_bytes_at(word, end - 1, end));

        const uint32_t id = ptq_trie_value(&tokenizer->vocabulary, node);
        if (id != PTQ_ABSENT)
            offer(best, first, end, id, model->scores[id]);
        is_known |= id != PTQ_ABSENT && end == next;
    }
    if (!is_known)
        offer(best, first, next, tokenizer->unknown, model->unknown_score);
}

/* Emits the tokens of a part of the word, last to first. */
static ptq_status emit_backwards(ptq_encoder *encoder, ptq_piece word, size_t first, size_t end)
{
    const ptq_tokenizer *tokenizer = encoder->tokenizer;
    const ptq_bytes text = ptq_bytes_at(word, first, end);
    const uint32_t id = ptq_trie_get(&tokenizer->vocabulary, text);

    if (id != PTQ_ABSENT || !ptq_has_byte_tokens(tokenizer, text))
        return ptq_emit(encoder, id, word, first);
    while (end-- > first)
        PTQ_TRY(ptq_emit(encoder, tokenizer->bytes[word.data[end]], word, end));
    return PTQ_OK;
}

static ptq_status emit_path(ptq_encoder *encoder, ptq_piece word, const path *best)
{
    const uint32_t unknown = encoder->tokenizer->unknown;
    ptq_tokens *tokens = encoder->tokens;
    const size_t before = tokens->count;

    for (size_t end = word.size, first; end; end = first) {
        first = end - best[end].size;
        while (first && best[end].id == unknown && best[first].id == unknown)
            first -= best[first].size;
        PTQ_TRY(emit_backwards(encoder, word, first, end));
    }
    for (size_t low = before, high = tokens->count - 1; low < high; low++, high--) {
        const ptq_token token = tokens->items[low];

        tokens->items[low] = tokens->items[high];
        tokens->items[high] = token;
    }
    return PTQ_OK;
}

static ptq_status encode_word(const ptq_step *step, ptq_encoder *encoder, ptq_piece word)
{
    paths *best = encoder->model_state;

    if (!best)
        PTQ_NEW(best, &encoder->scratch, 1, encoder->err);
    encoder->model_state = best;
    for (best->count = 0; best->count <= word.size;)
        PTQ_PUSH(*best, &encoder->scratch, encoder->err, (path){0});
    for (size_t at = 0; at < word.size; at += ptq_utf8_size(word.data[at])) {
        offer_tokens_at(step->table, encoder->tokenizer, word, at, best->items);
        PTQ_TRY(ptq_encoder_poll(encoder));
    }
    return emit_path(encoder, word, best->items);
}

ptq_status ptq_read_unigram(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    const json_t *list = json_object_get(part, "vocab");
    const size_t count = json_array_size(list);
    ptq_arena *arena = &tokenizer->arena;
    double lowest = INFINITY;
    unigram *model;

    PTQ_NEW(model, arena, 1, err);
    PTQ_NEW(model->scores, arena, count, err);
    for (uint32_t id = 0; id < count; id++) {
        const json_t *entry = json_array_get(list, id), *score = json_array_get(entry, 1);
        ptq_bytes text;

        if (!json_is_number(score))
            return ptq_fail(err, PTQ_ERR_MODEL, "token %u has no score; download it again", id);
        PTQ_TRY(ptq_read_string(json_array_get(entry, 0), "a token", arena, &text, err));
        PTQ_TRY(ptq_trie_set(&tokenizer->vocabulary, text, id, arena, err));
        model->scores[id] = json_number_value(score);
        lowest = fmin(lowest, model->scores[id]);
    }
    model->unknown_score = lowest - UNKNOWN_PENALTY;
    tokenizer->facts.vocabulary = count;
    if (ptq_json_get(part, "unk_id"))
        PTQ_TRY(ptq_read_id(ptq_json_get(part, "unk_id"), "unk_id", &tokenizer->unknown, err));
    return ptq_add_step(tokenizer, (ptq_step){encode_word, .table = model}, err);
}
