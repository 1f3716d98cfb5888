/* The keys are rewritten as the tokenizer.json that gives llama.cpp's tokens. */
#include "formats/gguf/vocabulary.h"

#include "base/base64.h"
#include "base/files/mapping.h"
#include "base/limits.h"
#include "base/utf8.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/splitting.h"
#include "formats/gguf/tokenizer.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define KEYS "tokenizer.ggml"
#define SPACE_MARK "\xe2\x96\x81"
#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)"
#define ADVICE "set text.tokenizer to the model's tokenizer.json"

/* The values of tokenizer.ggml.pre. */
typedef struct byte_splitting {
    const char *names;       /* each between spaces */
    const char *like;        /* a way in splitting.c, or else */
    const char *patterns[4]; /* each splits what the one before left */
    bool whole_words;        /* a word that is a token is not merged, and a token opens the text */
} byte_splitting;

static const byte_splitting byte_splittings[] = {
    {" llama-bpe llama3 llama-v3 falcon3 midm-2.0 lfm2 ", .like = "llama-bpe", .whole_words = true},
    {" tekken ", .like = "tekken", .whole_words = true},
    {" dbrx smaug-bpe chatglm-bpe ", .like = "dbrx"},
    {" qwen2 deepseek-r1-qwen megrez stablelm2 hunyuan ", .like = "qwen2"},
    {" gpt-2 phi-2 olmo mpt jais gigachat mellum trillion granite-docling ", .patterns = {GPT2}},
    {" smollm starcoder refact command-r exaone minerva-7b ", .patterns = {"\\p{N}", GPT2}},
    {" default ", .patterns = {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9][0-9][0-9]"}},
};

typedef struct token {
    const char *text; /* NULL where it is not UTF-8 */
    size_t id;
    double type, score;
} token;

typedef struct converter {
    ptq_gguf gguf;
    ptq_arena arena;
    token *tokens;
    size_t count;
    json_t *root, *model;
    bool failed; /* an allocation did */
} converter;

/* Each takes the item over, and NULL for either counts as a failure. */
static void set(converter *c, json_t *object, const char *key, json_t *item)
{
    c->failed |= json_object_set_new(object, key, item) != 0;
}

static void append(converter *c, json_t *list, json_t *item)
{
    c->failed |= json_array_append_new(list, item) != 0;
}

static bool flag(const converter *c, const char *name, bool fallback)
{
    return ptq_gguf_number(&c->gguf, KEYS, name, fallback) != 0;
}

/* NULL for no token. */
static const token *special(const converter *c, const char *name, double fallback)
{
    const double id = ptq_gguf_number(&c->gguf, KEYS, name, fallback);

    return id >= 0 && id < (double)c->count ? &c->tokens[(size_t)id] : NULL;
}

/* With the stand-in for each U+0000. */
static ptq_status take_text(converter *c, ptq_gguf_list *list, const char **text, ptq_error *err)
{
    const ptq_bytes bytes = ptq_gguf_list_take_text(list);
    size_t size = bytes.size;
    char *copy;

    *text = NULL;
    if (!size || size > PTQ_MOST_TOKEN_BYTES || ptq_utf8_valid_size(bytes) < size)
        return PTQ_OK;
    for (size_t i = 0; i < bytes.size; i++)
        size += bytes.data[i] ? 0 : strlen(PTQ_JSON_NUL);
    PTQ_NEW(copy, &c->arena, size + 1, err);
    *text = copy;
    for (size_t i = 0; i < bytes.size; i++)
        if (bytes.data[i])
            *copy++ = (char)bytes.data[i];
        else
            copy = stpcpy(copy, PTQ_JSON_NUL);
    return PTQ_OK;
}

static ptq_status list_tokens(converter *c, ptq_error *err)
{
    const ptq_gguf_list types = ptq_gguf_list_of(&c->gguf, KEYS, "token_type");
    const ptq_gguf_list scores = ptq_gguf_list_of(&c->gguf, KEYS, "scores");
    ptq_gguf_list texts = ptq_gguf_list_of(&c->gguf, KEYS, "tokens");

    if (!texts.count || texts.type != PTQ_GGUF_TEXT || texts.items.size > PTQ_MOST_TOKENIZER_BYTES)
        return ptq_fail(err, PTQ_ERR_MODEL, "it has no tokenizer that can be read; " ADVICE);
    PTQ_NEW(c->tokens, &c->arena, texts.count, err);
    for (; texts.count; c->count++) {
        token *t = &c->tokens[c->count];

        *t = (token){NULL, c->count, ptq_gguf_list_number(&types, c->count, PTQ_TOKEN_NORMAL),
                     fmax(ptq_gguf_list_number(&scores, c->count, 0), -INFINITY)};
        PTQ_TRY(take_text(c, &texts, &t->text, err));
    }
    return PTQ_OK;
}

static bool is_added(const token *t)
{
    return t->type == PTQ_TOKEN_CONTROL || t->type == PTQ_TOKEN_USER_DEFINED ||
           t->type == PTQ_TOKEN_UNKNOWN;
}

static void put_tokens(converter *c)
{
    json_t *ids = json_object_get(c->model, "vocab");
    json_t *added = json_object_get(c->root, "added_tokens");

    for (const token *t = c->tokens; t < c->tokens + c->count; t++) {
        if (t->text)
            set(c, ids, t->text, json_real((double)t->id));
        if (t->text && is_added(t))
            append(c, added, json_pack("{ss}", "content", t->text));
    }
}

/* Of so many texts, with a separator between them where the file asks for one. */
static json_t *new_template(converter *c, const token *first, const token *last, size_t texts)
{
    const bool separates = last && flag(c, "add_sep_token", false);
    json_t *parts = json_array();

    for (size_t text = 0; text < texts; text++) {
        const char *const names[] = {text ? (separates ? "last" : NULL) : (first ? "first" : NULL),
                                     text ? "B" : "A", last ? "last" : NULL};

        for (size_t i = 0; i < PTQ_COUNT(names); i++)
            if (names[i])
                append(c, parts,
                       json_pack("{s{sssf}}", i == 1 ? "Sequence" : "SpecialToken", "id", names[i],
                                 "type_id", 0.0));
    }
    return parts;
}

static void put_ends(converter *c, const token *first, const token *last)
{
    json_t *ids = json_object();

    if (first)
        set(c, ids, "first", json_pack("{s[f]}", "ids", (double)first->id));
    if (last)
        set(c, ids, "last", json_pack("{s[f]}", "ids", (double)last->id));
    set(c, c->root, "post_processor",
        json_pack("{sssososo}", "type", "TemplateProcessing", "single",
                  new_template(c, first, last, 1), "pair", new_template(c, first, last, 2),
                  "special_tokens", ids));
}

static void put_usual_ends(converter *c, bool opens, double first, double last)
{
    put_ends(c, flag(c, "add_bos_token", opens) ? special(c, "bos_token_id", first) : NULL,
             flag(c, "add_eos_token", false) ? special(c, "eos_token_id", last) : NULL);
}

static ptq_status find_splitting(converter *c, byte_splitting *found, ptq_error *err)
{
    const char *name = ptq_gguf_text(&c->gguf, KEYS, "pre", "default");
    const char *spaced = ptq_arena_printf(&c->arena, " %s ", name);

    PTQ_TRY_MEMORY(spaced, err);
    *found = (byte_splitting){.like = name};
    for (size_t i = 0; i < PTQ_COUNT(byte_splittings); i++)
        if (strstr(byte_splittings[i].names, spaced))
            *found = byte_splittings[i];
    if (found->like && !(found->patterns[0] = ptq_splitting_pattern(found->like)))
        return ptq_fail(err, PTQ_ERR_MODEL, "the pre-tokenizer '%.40s' is not supported; " ADVICE,
                        name);
    return PTQ_OK;
}

static ptq_status put_listed_merges(converter *c, ptq_error *err)
{
    ptq_gguf_list merges = ptq_gguf_list_of(&c->gguf, KEYS, "merges");

    while (merges.count && merges.type == PTQ_GGUF_TEXT) {
        const char *text;

        PTQ_TRY(take_text(c, &merges, &text, err));
        if (text)
            append(c, json_object_get(c->model, "merges"), json_string(text));
    }
    return PTQ_OK;
}

static ptq_status convert_bytes(converter *c, ptq_error *err)
{
    byte_splitting way;

    PTQ_TRY(find_splitting(c, &way, err));

    json_t *steps = json_array();
    for (size_t i = 0; i < PTQ_COUNT(way.patterns) && way.patterns[i]; i++)
        append(c, steps,
               json_pack("{sss{ss}ss}", "type", "Split", "pattern", "Regex", way.patterns[i],
                         "behavior", "Isolated"));
    append(c, steps,
           json_pack("{sssbsb}", "type", "ByteLevel", "add_prefix_space", 0, "use_regex", 0));
    set(c, c->root, "pre_tokenizer", json_pack("{so}", "pretokenizers", steps));
    set(c, c->model, "ignore_merges", json_boolean(way.whole_words));
    put_usual_ends(c, way.whole_words, -1, -1);
    return put_listed_merges(c, err);
}

static int best_first(const void *a, const void *b)
{
    const token *first = a, *second = b;

    if (first->score != second->score)
        return first->score < second->score ? 1 : -1;
    return first->id < second->id ? -1 : 1;
}

/* SentencePiece joins the pair that makes the best-scored token. */
static ptq_status put_merges_by_score(converter *c, ptq_error *err)
{
    enum { LONGEST_PIECE = 256 }; /* in bytes; the work grows with its square */
    const json_t *ids = json_object_get(c->model, "vocab");
    token *sorted = ptq_arena_copy(&c->arena, c->tokens, c->count * sizeof *sorted);

    PTQ_TRY_MEMORY(sorted, err);
    qsort(sorted, c->count, sizeof *sorted, best_first);
    for (const token *t = sorted; t < sorted + c->count; t++) {
        if (!t->text || t->type != PTQ_TOKEN_NORMAL || strlen(t->text) > LONGEST_PIECE)
            continue;
        for (size_t at = 1; t->text[at]; at++)
            if (json_object_getn(ids, t->text, at) && json_object_get(ids, t->text + at))
                append(c, json_object_get(c->model, "merges"),
                       json_pack("[s%s]", t->text, at, t->text + at));
    }
    return PTQ_OK;
}

static bool lists_merges_of_pieces(const converter *c)
{
    return strcmp(ptq_gguf_text(&c->gguf, KEYS, "model", ""), PTQ_GGUF_MERGED_PIECES) == 0;
}

static ptq_status convert_pieces(converter *c, ptq_error *err)
{
    const token *unknown = special(c, "unknown_token_id", 0);
    json_t *steps = json_array();

    if (flag(c, "add_space_prefix", !lists_merges_of_pieces(c)))
        append(c, steps, json_pack("{ssss}", "type", "Prepend", "prepend", SPACE_MARK));
    append(c, steps,
           json_pack("{sss{ss}ss}", "type", "Replace", "pattern", "String", " ", "content",
                     SPACE_MARK));
    set(c, c->root, "normalizer", json_pack("{so}", "normalizers", steps));
    set(c, c->model, "byte_fallback", json_true());
    if (unknown && unknown->text)
        set(c, c->model, "unk_token", json_string(unknown->text));
    if (lists_merges_of_pieces(c)) { /* llama.cpp then opens each text, whatever the flag says */
        put_ends(c, special(c, "bos_token_id", -1), NULL);
        return put_listed_merges(c, err);
    }
    put_usual_ends(c, true, 1, 2);
    return put_merges_by_score(c, err);
}

static ptq_status convert_merges(converter *c, bool on_bytes, ptq_error *err)
{
    set(c, c->model, "merges", json_array());
    put_tokens(c);
    return on_bytes ? convert_bytes(c, err) : convert_pieces(c, err);
}

static ptq_status convert_word_pieces(converter *c, ptq_error *err)
{
    const size_t mark = strlen(SPACE_MARK);
    const token *unknown = special(c, "unknown_token_id", 100);

    for (token *t = c->tokens; t < c->tokens + c->count; t++)
        if (t->text && !is_added(t))
            PTQ_TRY_MEMORY(t->text = strncmp(t->text, SPACE_MARK, mark) == 0
                                         ? t->text + mark
                                         : ptq_arena_printf(&c->arena, "##%s", t->text),
                           err);
    put_tokens(c);
    set(c, c->model, "type", json_string("WordPiece"));
    set(c, c->model, "continuing_subword_prefix", json_string("##"));
    set(c, c->model, "unk_token", json_string(unknown && unknown->text ? unknown->text : "[UNK]"));
    set(c, c->root, "normalizer",
        json_pack("{sssbsbsb}", "type", "BertNormalizer", "clean_text", 1, "handle_chinese_chars",
                  1, "lowercase", 1));
    set(c, c->root, "pre_tokenizer", json_pack("{ss}", "type", "BertPreTokenizer"));
    put_ends(c, special(c, "bos_token_id", 101), special(c, "seperator_token_id", 102));
    return PTQ_OK;
}

static ptq_status convert_unigram(converter *c, ptq_error *err)
{
    const ptq_gguf_list table = ptq_gguf_list_of(&c->gguf, KEYS, "precompiled_charsmap");
    const char *encoded = ptq_base64_encode(table.items, &c->arena);
    const token *unknown = special(c, "unknown_token_id", 2);
    const bool joins_spaces = flag(c, "remove_extra_whitespaces", false);

    PTQ_TRY_MEMORY(encoded, err);
    put_tokens(c);

    json_t *pieces = json_array(), *steps = json_array();
    for (const token *t = c->tokens; t < c->tokens + c->count; t++)
        append(c, pieces,
               json_pack("[sf]", t->text ? t->text : "", fmax(fmin(t->score, 1e30), -1e30)));
    set(c, c->model, "vocab", pieces);
    set(c, c->model, "type", json_string("Unigram"));
    set(c, c->model, "unk_id", unknown ? json_real((double)unknown->id) : json_null());
    if (table.count)
        set(c, c->root, "normalizer",
            json_pack("{ssss}", "type", "Precompiled", "precompiled_charsmap", encoded));
    if (joins_spaces)
        append(c, steps, json_pack("{ss}", "type", "WhitespaceSplit"));
    append(c, steps,
           json_pack("{ssssss}", "type", "Metaspace", "replacement", SPACE_MARK, "prepend_scheme",
                     joins_spaces || flag(c, "add_space_prefix", false) ? "always" : "never"));
    set(c, c->root, "pre_tokenizer", json_pack("{so}", "pretokenizers", steps));
    put_ends(c, flag(c, "add_bos_token", false) ? special(c, "bos_token_id", -1) : NULL,
             flag(c, "add_eos_token", true) ? special(c, "eos_token_id", 1) : NULL);
    return PTQ_OK;
}

static ptq_status convert(converter *c, ptq_error *err)
{
    const char *kind = ptq_gguf_text(&c->gguf, KEYS, "model", "");
    const bool on_bytes = strcmp(kind, "gpt2") == 0;

    PTQ_TRY_MEMORY(c->root = json_pack("{s{s{}}s[]}", "model", "vocab", "added_tokens"), err);
    c->model = json_object_get(c->root, "model");
    if (on_bytes || strcmp(kind, "llama") == 0 || lists_merges_of_pieces(c))
        PTQ_TRY(convert_merges(c, on_bytes, err));
    else if (strcmp(kind, "bert") == 0)
        PTQ_TRY(convert_word_pieces(c, err));
    else if (strcmp(kind, "t5") == 0)
        PTQ_TRY(convert_unigram(c, err));
    else
        return ptq_fail(err, PTQ_ERR_MODEL, "the tokenizer '%.40s' is not supported; " ADVICE,
                        kind);
    return c->failed ? ptq_no_memory(err) : PTQ_OK;
}

static ptq_status read_file(converter *c, ptq_bytes file, ptq_arena *arena,
                            ptq_gguf_vocabulary *found, ptq_error *err)
{
    static const char *const stops[] = {"eos_token_id", "eot_token_id", "eom_token_id"};

    PTQ_TRY(ptq_gguf_parse(file, &c->gguf, &c->arena, err));
    PTQ_TRY(list_tokens(c, err));
    for (size_t i = 0; i < PTQ_COUNT(stops); i++)
        if (special(c, stops[i], -1))
            PTQ_PUSH(found->stops, arena, err,
                     (ptq_token){.id = (uint32_t)special(c, stops[i], -1)->id});

    const char *template =
        ptq_arena_printf(arena, "%s", ptq_gguf_text(&c->gguf, "tokenizer", "chat_template", ""));
    PTQ_TRY_MEMORY(template, err);
    found->chat_template = ptq_bytes_of_text(template);
    PTQ_TRY(convert(c, err));
    return ptq_tokenizer_from_json(c->root, &found->tokenizer, err);
}

ptq_status ptq_gguf_vocabulary_read(const char *path, ptq_arena *arena,
                                    ptq_gguf_vocabulary *vocabulary, ptq_error *err)
{
    converter c = {0};
    ptq_bytes file;

    PTQ_TRY(ptq_file_map(path, PTQ_ERR_MODEL, &file, err));

    const ptq_status status = read_file(&c, file, arena, vocabulary, err);
    json_decref(c.root);
    ptq_arena_free(&c.arena);
    ptq_file_unmap(&file);
    PTQ_TRY_AT(status, err, "%s", path);
    return PTQ_OK;
}

bool ptq_is_gguf_file(const char *path)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    uint8_t start[4] = {0};

    if (descriptor < 0)
        return false;

    const bool is_whole = pread(descriptor, start, sizeof start, 0) == sizeof start;
    close(descriptor);
    return is_whole && ptq_gguf_recognizes((ptq_bytes){start, sizeof start});
}

ptq_status ptq_tokenizer_read_any(const char *path, ptq_tokenizer **tokenizer, ptq_error *err)
{
    ptq_gguf_vocabulary vocabulary = {0};
    ptq_arena scratch = {0};

    if (!ptq_is_gguf_file(path))
        return ptq_tokenizer_read(path, tokenizer, err);

    const ptq_status status = ptq_gguf_vocabulary_read(path, &scratch, &vocabulary, err);
    if (status == PTQ_OK)
        *tokenizer = vocabulary.tokenizer;
    ptq_arena_free(&scratch);
    return status;
}
