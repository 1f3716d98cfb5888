/* Byte-pair encoding: a word starts as characters, and the pair of the lowest rank merges first. */
#include "tokenizer/steps.h"

typedef struct bpe {
    ptq_pair_map ranks;
    uint32_t *merged;         /* by rank: the token that the pair becomes */
    ptq_bytes prefix, suffix; /* of every character but the first, and of the last */
    bool fuses_unknown, ignores_merges;
} bpe;

typedef struct symbol {
    uint32_t id;             /* PTQ_ABSENT once it is merged into the one before */
    uint32_t at;             /* in the word */
    uint32_t previous, next; /* PTQ_ABSENT at the ends */
} symbol;

typedef struct merging {
    PTQ_LIST(symbol) symbols;
    PTQ_LIST(uint64_t) heap; /* a rank above the place of a pair's first symbol; the least on top */
} merging;

static ptq_status add_symbol(ptq_encoder *encoder, uint32_t id, size_t at)
{
    merging *word = encoder->model_state;
    const uint32_t place = (uint32_t)word->symbols.count;

    PTQ_PUSH(word->symbols, &encoder->scratch, encoder->err,
             (symbol){id, (uint32_t)at, place - 1, PTQ_ABSENT});
    if (place)
        word->symbols.items[place - 1].next = place;
    return PTQ_OK;
}

/* A character, between its prefix and its suffix. */
typedef struct spelling {
    ptq_bytes parts[3];
} spelling;

static uint32_t find_character(const ptq_tokenizer *tokenizer, const spelling *text,
                               bool *has_bytes)
{
    uint32_t node = PTQ_TRIE_ROOT;

    *has_bytes = true;
    for (size_t i = 0; i < PTQ_COUNT(text->parts); i++) {
        node = ptq_trie_walk(&tokenizer->vocabulary, node, text->parts[i]);
        *has_bytes &= ptq_has_byte_tokens(tokenizer, text->parts[i]);
    }
    return ptq_trie_value(&tokenizer->vocabulary, node);
}

static ptq_status add_bytes(ptq_encoder *encoder, const spelling *text, size_t at)
{
    for (size_t i = 0; i < PTQ_COUNT(text->parts); i++)
        for (size_t j = 0; j < text->parts[i].size; j++)
            PTQ_TRY(add_symbol(encoder, encoder->tokenizer->bytes[text->parts[i].data[j]], at));
    return PTQ_OK;
}

/* As in `tokenizers`, an unknown token waits for the next character that is not given as bytes, and
 * a model without one drops what it does not know. */
static ptq_status add_characters(const bpe *model, ptq_encoder *encoder, ptq_piece word)
{
    const uint32_t unknown = encoder->tokenizer->unknown;
    size_t waiting = SIZE_MAX;

    for (size_t at = 0, end; at < word.size; at = end) {
        end = at + ptq_utf8_size(word.data[at]);

        const spelling text = {{at ? model->prefix : (ptq_bytes){0}, ptq_bytes_at(word, at, end),
                                end == word.size ? model->suffix : (ptq_bytes){0}}};
        bool has_bytes;
        const uint32_t id = find_character(encoder->tokenizer, &text, &has_bytes);

        if (id == PTQ_ABSENT && has_bytes) {
            PTQ_TRY(add_bytes(encoder, &text, at));
            continue;
        }
        if (waiting != SIZE_MAX && (id != PTQ_ABSENT || !model->fuses_unknown)) {
            PTQ_TRY(add_symbol(encoder, unknown, waiting));
            waiting = SIZE_MAX;
        }
        if (id != PTQ_ABSENT)
            PTQ_TRY(add_symbol(encoder, id, at));
        else if (unknown != PTQ_ABSENT)
            waiting = PTQ_MIN(waiting, at);
    }
    return waiting == SIZE_MAX ? PTQ_OK : add_symbol(encoder, unknown, waiting);
}

/* Of the pair that starts with the symbol at `place`. */
static uint32_t rank_at(const bpe *model, const symbol *symbols, uint32_t place)
{
    return place == PTQ_ABSENT || symbols[place].next == PTQ_ABSENT
               ? PTQ_ABSENT
               : ptq_pair_get(&model->ranks, symbols[place].id, symbols[symbols[place].next].id);
}

static ptq_status offer_pair(const bpe *model, ptq_encoder *encoder, uint32_t place)
{
    merging *word = encoder->model_state;
    const uint32_t rank = rank_at(model, word->symbols.items, place);
    const uint64_t entry = (uint64_t)rank << 32 | place;
    size_t at = word->heap.count;

    if (rank == PTQ_ABSENT)
        return PTQ_OK;
    PTQ_PUSH(word->heap, &encoder->scratch, encoder->err, entry);
    for (; at && word->heap.items[(at - 1) / 2] > entry; at = (at - 1) / 2)
        word->heap.items[at] = word->heap.items[(at - 1) / 2];
    word->heap.items[at] = entry;
    return PTQ_OK;
}

static uint64_t take_least(merging *word)
{
    uint64_t *heap = word->heap.items;
    const size_t count = --word->heap.count;
    const uint64_t least = heap[0], moved = heap[count];
    size_t at = 0;

    for (size_t child = 1; child < count; at = child, child = 2 * child + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= moved)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return least;
}

static ptq_status merge_pairs(const bpe *model, ptq_encoder *encoder)
{
    merging *word = encoder->model_state;
    symbol *symbols = word->symbols.items;

    for (uint32_t place = 0; place < word->symbols.count; place++)
        PTQ_TRY(offer_pair(model, encoder, place));
    while (word->heap.count) {
        const uint64_t entry = take_least(word);
        const uint32_t place = (uint32_t)entry, rank = rank_at(model, symbols, place);

        /* Another merge may have taken one of the two. */
        if (rank == PTQ_ABSENT || model->merged[rank] != model->merged[entry >> 32])
            continue;

        symbol *first = &symbols[place], *second = &symbols[first->next];
        first->id = model->merged[rank];
        first->next = second->next;
        second->id = PTQ_ABSENT;
        if (first->next != PTQ_ABSENT)
            symbols[first->next].previous = place;
        PTQ_TRY(offer_pair(model, encoder, first->previous));
        PTQ_TRY(offer_pair(model, encoder, place));
        PTQ_TRY(ptq_encoder_poll(encoder));
    }
    return PTQ_OK;
}

static ptq_status encode_word(const ptq_step *step, ptq_encoder *encoder, ptq_piece word)
{
    const bpe *model = step->table;
    const uint32_t whole = model->ignores_merges ? ptq_trie_get(&encoder->tokenizer->vocabulary,
                                                                ptq_bytes_at(word, 0, word.size))
                                                 : PTQ_ABSENT;
    merging *state = encoder->model_state;

    if (whole != PTQ_ABSENT)
        return ptq_emit(encoder, whole, word, 0);
    if (!state)
        PTQ_NEW(state, &encoder->scratch, 1, encoder->err);
    encoder->model_state = state;
    state->symbols.count = 0;
    PTQ_TRY(add_characters(model, encoder, word));
    PTQ_TRY(merge_pairs(model, encoder));
    for (size_t i = 0; i < state->symbols.count; i++)
        if (state->symbols.items[i].id != PTQ_ABSENT)
            PTQ_TRY(
                ptq_emit(encoder, state->symbols.items[i].id, word, state->symbols.items[i].at));
    return PTQ_OK;
}

/* Two strings, or in older files one with a space between them. */
static ptq_status read_pair(const json_t *merge, ptq_arena *arena, ptq_bytes pair[2],
                            ptq_error *err)
{
    if (json_is_array(merge)) {
        PTQ_TRY(ptq_read_string(json_array_get(merge, 0), "a token", arena, &pair[0], err));
        return ptq_read_string(json_array_get(merge, 1), "a token", arena, &pair[1], err);
    }
    PTQ_TRY(ptq_read_string(merge, "it", arena, &pair[0], err));

    const uint8_t *space = memchr(pair[0].data, ' ', pair[0].size);
    if (!space)
        return ptq_fail(err, PTQ_ERR_MODEL, "it is not two tokens; download it again");
    pair[1] = (ptq_bytes){space + 1, pair[0].size - (size_t)(space + 1 - pair[0].data)};
    pair[0].size -= pair[1].size + 1;
    return PTQ_OK;
}

static ptq_status read_merge(ptq_tokenizer *tokenizer, bpe *model, const json_t *merge,
                             uint32_t rank, ptq_error *err)
{
    const ptq_trie *vocabulary = &tokenizer->vocabulary;
    ptq_bytes pair[2];

    PTQ_TRY(read_pair(merge, &tokenizer->arena, pair, err));

    const size_t skipped = PTQ_MIN(model->prefix.size, pair[1].size);
    const ptq_bytes ending = {pair[1].data + skipped, pair[1].size - skipped};
    const uint32_t node = ptq_trie_walk(vocabulary, PTQ_TRIE_ROOT, pair[0]);
    const uint32_t first = ptq_trie_value(vocabulary, node),
                   second = ptq_trie_get(vocabulary, pair[1]);

    model->merged[rank] = ptq_trie_value(vocabulary, ptq_trie_walk(vocabulary, node, ending));
    if (first == PTQ_ABSENT || second == PTQ_ABSENT || model->merged[rank] == PTQ_ABSENT)
        return ptq_fail(err, PTQ_ERR_MODEL, "its tokens are not all in vocab; download it again");
    return ptq_pair_set(&model->ranks, first, second, rank, &tokenizer->arena, err);
}

ptq_status ptq_read_bpe(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    const json_t *merges = json_object_get(part, "merges");
    ptq_arena *arena = &tokenizer->arena;
    bpe *model;

    if (ptq_json_get_real(part, "dropout", 0) != 0)
        return ptq_fail(err, PTQ_ERR_MODEL, "dropout gives random tokens; set it to null");
    if (!json_is_array(merges))
        return ptq_fail(err, PTQ_ERR_MODEL, "merges is not a list; download it again");
    PTQ_TRY(ptq_read_vocabulary(tokenizer, part, err));
    PTQ_NEW(model, arena, 1, err);
    PTQ_NEW(model->merged, arena, json_array_size(merges), err);
    model->fuses_unknown = ptq_read_flag(part, "fuse_unk", false);
    model->ignores_merges = ptq_read_flag(part, "ignore_merges", false);
    PTQ_TRY(ptq_read_optional(part, "continuing_subword_prefix", arena, &model->prefix, err));
    PTQ_TRY(ptq_read_optional(part, "end_of_word_suffix", arena, &model->suffix, err));
    for (uint32_t rank = 0; rank < json_array_size(merges); rank++)
        PTQ_TRY_AT(read_merge(tokenizer, model, json_array_get(merges, rank), rank, err), err,
                   "merge %u", rank);
    return ptq_add_step(tokenizer, (ptq_step){encode_word, .table = model}, err);
}
