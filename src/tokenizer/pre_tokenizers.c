/* The steps that split text into words. */
#include "tokenizer/steps.h"

/* What becomes of the matches. */
typedef enum behavior {
    ISOLATED,
    REMOVED,
    CONTIGUOUS,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
    INVERTED = 8, /* beside any of them: what lies between the matches takes their part */
} behavior;

static const char *const behavior_names[] = {"Isolated", "Removed", "Contiguous",
                                             "MergedWithPrevious", "MergedWithNext"};

static const char punctuation[] = "[!-/:-@\\[-`{-~\\p{P}]";

static bool joins(int mode, bool after_match, bool is_match)
{
    return mode == CONTIGUOUS             ? after_match == is_match
           : mode == MERGED_WITH_PREVIOUS ? is_match && !after_match
                                          : mode == MERGED_WITH_NEXT && after_match && !is_match;
}

static ptq_status split(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    const int mode = step->mode & ~INVERTED;
    size_t word = 0;
    bool after_match = false;

    for (ptq_segment at = {0};;) {
        PTQ_TRY(ptq_segment_next(step->pattern, encoder, piece, &at));
        if (at.is_past_end)
            return ptq_pass_on(step, encoder, ptq_slice(piece, word, piece.size));

        const bool is_match = at.is_match != (step->mode >= INVERTED);
        if (!joins(mode, after_match, is_match)) {
            PTQ_TRY(ptq_pass_on(step, encoder, ptq_slice(piece, word, at.first)));
            word = mode == REMOVED && is_match ? at.end : at.first;
        }
        after_match = is_match;
    }
}

/* GPT-2's: a printable byte is its own character, and the others follow U+00FF in their order. */
static int32_t character_of_byte(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

static ptq_status map_bytes(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    for (size_t at = 0, first = 0; at < piece.size; at++) {
        first = ptq_utf8_continues(piece.data[at]) ? first : at;
        ptq_write_character(step, encoder, character_of_byte(piece.data[at]),
                            ptq_origin(piece, first));
    }
    return ptq_pass_written(step, encoder);
}

static ptq_status add_split(ptq_tokenizer *tokenizer, const char *expression, int mode,
                            ptq_error *err)
{
    return ptq_add_matching_step(tokenizer, (ptq_step){split, .mode = mode}, expression, NULL, err);
}

static ptq_status read_behavior(const json_t *part, int *mode, ptq_error *err)
{
    const char *name = ptq_json_get_text(part, "behavior", behavior_names[ISOLATED]);

    for (*mode = 0; *mode < (int)PTQ_COUNT(behavior_names); ++*mode)
        if (strcmp(name, behavior_names[*mode]) == 0)
            return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL, "the behavior '%.40s' is not supported", name);
}

/* A member that is one character, and a pattern that matches it. */
typedef struct character {
    ptq_bytes text;
    char expression[16];
} character;

static ptq_status read_character(const json_t *part, const char *key, ptq_arena *arena,
                                 character *read, ptq_error *err)
{
    PTQ_TRY(ptq_read_string(json_object_get(part, key), key, arena, &read->text, err));
    if (read->text.size != ptq_utf8_size(read->text.data[0]))
        return ptq_fail(err, PTQ_ERR_MODEL, "%s is not one character", key);
    snprintf(read->expression, sizeof read->expression, "\\x{%x}",
             (unsigned)ptq_utf8_code(read->text.data));
    return PTQ_OK;
}

ptq_status ptq_read_byte_mapping(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    (void)part;
    return ptq_add_step(tokenizer, (ptq_step){.run = map_bytes}, err);
}

static ptq_status read_byte_level(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    static const char gpt2[] =
        "'(?:[stmd]|re|ve|ll)| ?(?:\\p{L}+|\\p{N}+|[^\\s\\p{L}\\p{N}]+)|\\s+(?!\\S)|\\s+";
    const ptq_step space = {ptq_prepend, .text = ptq_bytes_of_text(" "),
                            .mode = PTQ_PREPEND_IF_MISSING};

    if (ptq_read_flag(part, "add_prefix_space", true))
        PTQ_TRY(ptq_add_step(tokenizer, space, err));
    if (ptq_read_flag(part, "use_regex", true))
        PTQ_TRY(add_split(tokenizer, gpt2, ISOLATED, err));
    return ptq_read_byte_mapping(tokenizer, part, err);
}

static ptq_status read_metaspace(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    const char *scheme = ptq_json_get_text(
        part, "prepend_scheme", ptq_read_flag(part, "add_prefix_space", true) ? "always" : "never");
    const bool always = strcmp(scheme, "always") == 0, first = strcmp(scheme, "first") == 0;
    character mark;

    if (!always && !first && strcmp(scheme, "never") != 0)
        return ptq_fail(err, PTQ_ERR_MODEL, "the prepend_scheme '%.40s' is not supported", scheme);
    PTQ_TRY(read_character(part, "replacement", &tokenizer->arena, &mark, err));
    PTQ_TRY(ptq_add_matching_step(tokenizer, (ptq_step){ptq_replace_matches, .text = mark.text},
                                  " ", NULL, err));

    const ptq_step prefix = {ptq_prepend, .text = mark.text,
                             .mode =
                                 first ? PTQ_PREPEND_IF_MISSING_AT_START : PTQ_PREPEND_IF_MISSING};
    if (always || first)
        PTQ_TRY(ptq_add_step(tokenizer, prefix, err));
    return ptq_read_flag(part, "split", true)
               ? add_split(tokenizer, mark.expression, MERGED_WITH_NEXT, err)
               : PTQ_OK;
}

static ptq_status read_split(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    ptq_step step = {.run = split};

    PTQ_TRY(read_behavior(part, &step.mode, err));
    step.mode |= ptq_read_flag(part, "invert", false) ? INVERTED : 0;
    return ptq_add_matching_step(tokenizer, step, NULL, part, err);
}

static ptq_status read_punctuation(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    int mode;

    PTQ_TRY(read_behavior(part, &mode, err));
    return add_split(tokenizer, punctuation, mode, err);
}

static ptq_status read_whitespace_split(ptq_tokenizer *tokenizer, const json_t *part,
                                        ptq_error *err)
{
    (void)part;
    return add_split(tokenizer, "\\s+", REMOVED, err);
}

static ptq_status read_bert(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    PTQ_TRY(read_whitespace_split(tokenizer, part, err));
    return add_split(tokenizer, punctuation, ISOLATED, err);
}

static ptq_status read_whitespace(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    (void)part;
    return add_split(tokenizer, "[" PTQ_WORD_CHARACTERS "]+|[^\\s" PTQ_WORD_CHARACTERS "]+",
                     REMOVED | INVERTED, err);
}

static ptq_status read_digits(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    return add_split(tokenizer, "\\p{N}",
                     ptq_read_flag(part, "individual_digits", false) ? ISOLATED : CONTIGUOUS, err);
}

static ptq_status read_delimiter(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    character delimiter;

    PTQ_TRY(read_character(part, "delimiter", &tokenizer->arena, &delimiter, err));
    return add_split(tokenizer, delimiter.expression, REMOVED, err);
}

const ptq_part_type ptq_pre_tokenizers[] = {
    {"BertPreTokenizer", read_bert},
    {"ByteLevel", read_byte_level},
    {"CharDelimiterSplit", read_delimiter},
    {"Digits", read_digits},
    {"Metaspace", read_metaspace},
    {"Punctuation", read_punctuation},
    {"Split", read_split},
    {"Whitespace", read_whitespace},
    {"WhitespaceSplit", read_whitespace_split},
    {0},
};
