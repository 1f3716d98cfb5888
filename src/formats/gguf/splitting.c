#include "formats/gguf/splitting.h"

#include <string.h>

#define ENDINGS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORDS ENDINGS "|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define SIGNS "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

static const struct {
    const char *name, *pattern;
    bool needs_whole_words; /* the model takes a word that is a token without merging */
} patterns[] = {
    {"llama-bpe", WORDS "\\p{N}{1,3}" SIGNS SPACES, true},
    {"dbrx", WORDS "\\p{N}{1,3}" SIGNS SPACES, false},
    {"qwen2", WORDS "\\p{N}" SIGNS SPACES, false},
    {"qwen35",
     ENDINGS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES, false},
    {"tekken",
     LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER
                "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES,
     false},
    {"gpt-4o",
     LEAD UPPER "*" LOWER "+" ENDINGS "?|" LEAD UPPER "+" LOWER "*" ENDINGS
                "?|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES,
     false},
};

const char *ptq_splitting_pattern(const char *name)
{
    for (size_t i = 0; i < PTQ_COUNT(patterns); i++)
        if (strcmp(patterns[i].name, name) == 0)
            return patterns[i].pattern;
    return NULL;
}

/* A stage of the tokenizer is one step, or a Sequence with a list of them. */
typedef struct stage {
    const json_t *whole, *list;
} stage;

static stage stage_of(const json_t *tokenizer, const char *key, const char *list_key)
{
    const json_t *whole = ptq_json_get(tokenizer, key);

    return (stage){whole, json_object_get(whole, list_key)};
}

static const json_t *step_at(stage s, size_t index)
{
    if (s.list)
        return json_array_get(s.list, index);
    return index ? NULL : s.whole;
}

static const json_t *find_step(stage s, const char *type)
{
    size_t index = 0;

    while (step_at(s, index) && !ptq_json_says(step_at(s, index), "type", type))
        index++;
    return step_at(s, index);
}

static const char *name_byte_splitting(stage s, bool whole_words)
{
    const json_t *first = step_at(s, 0), *bytes = find_step(s, "ByteLevel");
    const bool own_pattern = !json_is_false(json_object_get(bytes, "use_regex"));

    if (!bytes || json_is_true(json_object_get(bytes, "add_prefix_space")) ||
        step_at(s, first == bytes ? 1 : 2))
        return NULL;
    if (own_pattern && first == bytes)
        return "gpt-2";
    if (own_pattern)
        return json_is_true(json_object_get(first, "individual_digits")) ? "smollm" : NULL;
    for (size_t i = 0; i < PTQ_COUNT(patterns); i++)
        if (ptq_json_says(json_object_get(first, "pattern"), "Regex", patterns[i].pattern) &&
            (whole_words || !patterns[i].needs_whole_words))
            return patterns[i].name;
    return NULL;
}

/* llama.cpp marks spaces as SentencePiece does, and takes its input to be composed already. */
static ptq_status refuse_normalizers(stage s, bool pieces, ptq_error *err)
{
    for (size_t i = 0; step_at(s, i); i++) {
        const char *type = ptq_json_get_text(step_at(s, i), "type", "");

        if (strcmp(type, "NFC") != 0 &&
            !(pieces && (strcmp(type, "Prepend") == 0 || strcmp(type, "Replace") == 0)))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "llama.cpp has no normalizer %s; use the target compressed-tensors",
                            type);
    }
    return PTQ_OK;
}

static ptq_status refuse_steps(const char *model, const char *only, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "llama.cpp has %s only with %s, so it would split text differently; use the "
                    "target compressed-tensors",
                    model, only);
}

static ptq_status identify_word_piece(const json_t *tokenizer, ptq_splitting *splitting,
                                      ptq_error *err)
{
    const json_t *normalizer = ptq_json_get(tokenizer, "normalizer");

    *splitting = (ptq_splitting){.scheme = PTQ_BY_WORD_PIECE};
    if (ptq_json_says(normalizer, "type", "BertNormalizer") &&
        !json_is_false(json_object_get(normalizer, "lowercase")) &&
        !json_is_false(json_object_get(normalizer, "strip_accents")) &&
        !json_is_false(json_object_get(normalizer, "handle_chinese_chars")) &&
        ptq_json_says(ptq_json_get(tokenizer, "pre_tokenizer"), "type", "BertPreTokenizer") &&
        ptq_json_says(ptq_json_get(tokenizer, "model"), "continuing_subword_prefix", "##"))
        return PTQ_OK;
    return refuse_steps("WordPiece", "the steps of an uncased BERT", err);
}

/* Whether it only evens out the spaces. */
static bool joins_spaces(const json_t *step)
{
    return ptq_json_says(step, "type", "WhitespaceSplit") || ptq_json_says(step, "type", "Strip") ||
           (ptq_json_says(step, "type", "Replace") &&
            ptq_json_says(json_object_get(step, "pattern"), "Regex", " {2,}"));
}

static ptq_status identify_unigram(const json_t *tokenizer, ptq_splitting *splitting,
                                   ptq_error *err)
{
    const stage stages[] = {stage_of(tokenizer, "normalizer", "normalizers"),
                            stage_of(tokenizer, "pre_tokenizer", "pretokenizers")};
    const json_t *table = find_step(stages[0], "Precompiled"),
                 *marker = find_step(stages[1], "Metaspace");
    bool is_known =
        marker && !json_is_true(json_object_get(ptq_json_get(tokenizer, "model"), "byte_fallback"));

    *splitting = (ptq_splitting){
        PTQ_BY_UNIGRAM, .charsmap = ptq_json_get_text(table, "precompiled_charsmap", NULL),
        .adds_space = !ptq_json_says(marker, "prepend_scheme", "never") &&
                      !json_is_false(json_object_get(marker, "add_prefix_space"))};
    for (const stage *s = stages; s < stages + PTQ_COUNT(stages); s++)
        for (size_t i = 0; step_at(*s, i); i++) {
            const json_t *step = step_at(*s, i);

            splitting->joins_spaces |= joins_spaces(step);
            is_known &= step == table || step == marker || joins_spaces(step);
        }
    return is_known ? PTQ_OK
                    : refuse_steps("Unigram", "SentencePiece's steps and no byte_fallback", err);
}

static ptq_status identify_merges(const json_t *tokenizer, ptq_splitting *splitting, ptq_error *err)
{
    const json_t *model = json_object_get(tokenizer, "model");
    const stage normalizer = stage_of(tokenizer, "normalizer", "normalizers");
    const stage splitter = stage_of(tokenizer, "pre_tokenizer", "pretokenizers");
    const json_t *marker = find_step(splitter, "Metaspace");
    const json_t *template =
        find_step(stage_of(tokenizer, "post_processor", "processors"), "TemplateProcessing");
    /* Gemma splits at spaces, of which its normalizer has left none. */
    const bool splits_nothing =
        find_step(normalizer, "Replace") &&
        ptq_json_says(json_object_get(step_at(splitter, 0), "pattern"), "String", " ");
    const bool pieces = json_is_true(json_object_get(model, "byte_fallback")) &&
                        !step_at(splitter, marker || splits_nothing ? 1 : 0);

    *splitting = (ptq_splitting){
        .name =
            name_byte_splitting(splitter, json_is_true(json_object_get(model, "ignore_merges"))),
        .adds_space = find_step(normalizer, "Prepend") ||
                      (marker && !ptq_json_says(marker, "prepend_scheme", "never")),
        .adds_start =
            json_object_get(json_array_get(json_object_get(template, "single"), 0), "SpecialToken"),
    };
    if (!splitting->name && !pieces)
        return ptq_fail(
            err, PTQ_ERR_MODEL,
            "its pre_tokenizer is none of GPT-2's, SmolLM's, Llama's, Mistral's, Granite's, "
            "Qwen's, Gemma's or GPT-4o's; convert it with llama.cpp's convert_hf_to_gguf.py, and "
            "quantize that file with text.tokenizer set to this one");
    return refuse_normalizers(normalizer, pieces, err);
}

ptq_status ptq_splitting_identify(const json_t *tokenizer, ptq_splitting *splitting, ptq_error *err)
{
    const json_t *model = json_object_get(tokenizer, "model");
    /* The oldest files, such as GPT-2's, do not name their type. */
    const char *type =
        ptq_json_get_text(model, "type",
                          ptq_json_get(model, "merges")                 ? "BPE"
                          : json_is_array(ptq_json_get(model, "vocab")) ? "Unigram"
                                                                        : "WordPiece");

    if (strcmp(type, "BPE") == 0)
        return identify_merges(tokenizer, splitting, err);
    if (strcmp(type, "WordPiece") == 0)
        return identify_word_piece(tokenizer, splitting, err);
    if (strcmp(type, "Unigram") == 0)
        return identify_unigram(tokenizer, splitting, err);
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "the tokenizer is '%s', and only BPE, WordPiece and Unigram are supported; use "
                    "the target compressed-tensors",
                    type);
}
