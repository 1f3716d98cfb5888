/* The inside of a tokenizer: a list of steps. Each takes a piece of text, and hands what it makes
 * of it to the next. The last is the model, which makes tokens of a word. */
#ifndef PTQ_TOKENIZER_STEPS_H
#define PTQ_TOKENIZER_STEPS_H

#include "base/json.h"
#include "base/limits.h"
#include "base/utf8.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/trie.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Valid UTF-8, and where each of its bytes comes from in the caller's text. */
typedef struct ptq_piece {
    const uint8_t *data;
    size_t size;
    const uint32_t *origins; /* NULL where it is that text itself, from `offset` on */
    size_t offset;
} ptq_piece;

static inline uint32_t ptq_origin(ptq_piece piece, size_t at)
{
    return piece.origins ? piece.origins[at] : (uint32_t)(piece.offset + at);
}

static inline ptq_piece ptq_slice(ptq_piece piece, size_t first, size_t end)
{
    return (ptq_piece){piece.data + first, end - first,
                       piece.origins ? piece.origins + first : NULL, piece.offset + first};
}

static inline ptq_bytes ptq_bytes_at(ptq_piece piece, size_t first, size_t end)
{
    return (ptq_bytes){piece.data + first, end - first};
}

typedef struct ptq_step ptq_step;
typedef struct ptq_encoder ptq_encoder;

/* `piece` is never empty. */
typedef ptq_status ptq_step_run(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece);

struct ptq_step {
    ptq_step_run *run;
    pcre2_code *pattern;
    ptq_bytes text;
    int mode;
    const void *table;
};

/* A special token, or the place of a text. */
typedef struct ptq_template_part {
    ptq_token token;
    bool is_text; /* the token's id then says which */
} ptq_template_part;

typedef PTQ_LIST(ptq_template_part) ptq_template;

struct ptq_tokenizer {
    ptq_arena arena;
    ptq_step steps[PTQ_MOST_TOKENIZER_STEPS];
    size_t step_count;
    ptq_trie vocabulary;
    uint32_t unknown;          /* or PTQ_ABSENT, as each of the next */
    uint32_t bytes[256];       /* the tokens of byte fallback */
    ptq_template templates[2]; /* for one text, and for a pair */
    ptq_tokenizer_facts facts;
};

/* Encoding, in encode.c */

/* One call's working memory. */
struct ptq_encoder {
    const ptq_tokenizer *tokenizer;
    const ptq_step *steps;
    struct {
        ptq_buffer bytes, origins;
    } written[PTQ_MOST_TOKENIZER_STEPS];
    size_t room; /* how many more bytes the steps may write */
    pcre2_match_data *match;
    ptq_arena scratch;
    void *model_state; /* in `scratch`, from one word to the next */
    size_t calls;
    ptq_pool *pool;
    ptq_arena *arena;
    ptq_tokens *tokens;
    ptq_error *err;
};

/* Takes `text` through the encoder's `steps`, and frees the working memory. */
ptq_status ptq_encoder_run(ptq_encoder *encoder, ptq_bytes text);

/* Now and then, asks whether the job is cancelled. */
ptq_status ptq_encoder_poll(ptq_encoder *encoder);

/* Runs the step after `step`. */
ptq_status ptq_pass_on(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece);

/* A step that changes the text writes it in parts, and then passes all of them on. */
void ptq_write_text(const ptq_step *step, ptq_encoder *encoder, ptq_bytes text, uint32_t origin);
void ptq_write_piece(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece);
void ptq_write_character(const ptq_step *step, ptq_encoder *encoder, int32_t code, uint32_t origin);
ptq_status ptq_pass_written(const ptq_step *step, ptq_encoder *encoder);

/* Adds a token that starts at byte `at` of `word`. PTQ_ABSENT stands for the unknown token. */
ptq_status ptq_emit(ptq_encoder *encoder, uint32_t id, ptq_piece word, size_t at);

/* Whether byte fallback has a token for every byte. */
bool ptq_has_byte_tokens(const ptq_tokenizer *tokenizer, ptq_bytes text);

/* Regular expressions, in pattern.c */

/* For use in a class: what `tokenizers` itself takes for a word, outside of patterns. */
#define PTQ_WORD_CHARACTERS "\\w\\x{200c}\\x{200d}"

/* `expression` is in the syntax of Oniguruma, which `tokenizers` uses, unless it is `literal`. */
ptq_status ptq_pattern_compile(ptq_bytes expression, bool literal, pcre2_code **pattern,
                               ptq_error *err);

/* The first match from byte `from` on. Without one, `*first` is SIZE_MAX. */
ptq_status ptq_pattern_find(const pcre2_code *pattern, ptq_encoder *encoder, ptq_bytes text,
                            size_t from, size_t *first, size_t *end);

/* A match, or all that lies between two. Start with a zeroed one. */
typedef struct ptq_segment {
    size_t first, end;
    bool is_match, is_past_end;
    size_t match_end; /* of the match that follows a gap, if `has_match` */
    bool has_match;
} ptq_segment;

ptq_status ptq_segment_next(const pcre2_code *pattern, ptq_encoder *encoder, ptq_piece piece,
                            ptq_segment *segment);

/* Reading, in read.c */

/* Adds the steps for one normalizer or pre-tokenizer, or the like. */
typedef ptq_status ptq_part_read(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err);

typedef struct ptq_part_type {
    const char *name;
    ptq_part_read *read;
} ptq_part_type;

/* Each ends with a zeroed one. */
extern const ptq_part_type ptq_normalizers[], ptq_pre_tokenizers[], ptq_post_processors[];

ptq_status ptq_add_step(ptq_tokenizer *tokenizer, ptq_step step, ptq_error *err);

/* The same, with a pattern: `expression`, or if that is NULL the one that `part` gives. */
ptq_status ptq_add_matching_step(ptq_tokenizer *tokenizer, ptq_step step, const char *expression,
                                 const json_t *part, ptq_error *err);

/* A string's bytes, in `arena`. `what` names it in the error for anything else. */
ptq_status ptq_read_string(const json_t *string, const char *what, ptq_arena *arena,
                           ptq_bytes *text, ptq_error *err);

/* The same for a member that may be absent, which gives no bytes. */
ptq_status ptq_read_optional(const json_t *part, const char *key, ptq_arena *arena, ptq_bytes *text,
                             ptq_error *err);

ptq_status ptq_read_id(const json_t *number, const char *what, uint32_t *id, ptq_error *err);

static inline bool ptq_read_flag(const json_t *part, const char *key, bool fallback)
{
    return ptq_json_get(part, key) ? json_is_true(json_object_get(part, key)) : fallback;
}

/* The model's `vocab` of ids by text, and its `unk_token`. */
ptq_status ptq_read_vocabulary(ptq_tokenizer *tokenizer, const json_t *model, ptq_error *err);

/* The parts */

ptq_part_read ptq_read_bpe, ptq_read_word_piece, ptq_read_word_level, ptq_read_unigram;
ptq_part_read ptq_read_precompiled, ptq_read_byte_mapping;

/* Writes the step's text in place of each match of its pattern. */
ptq_step_run ptq_replace_matches;

typedef enum ptq_prepending {
    PTQ_PREPEND_ALWAYS,
    PTQ_PREPEND_IF_MISSING,
    PTQ_PREPEND_IF_MISSING_AT_START, /* of the caller's text */
} ptq_prepending;

/* Puts the step's text first, as its mode says. */
ptq_step_run ptq_prepend;

/* Adds the step that finds the added tokens that are matched before normalizing, or after. */
ptq_status ptq_add_token_finder(ptq_tokenizer *tokenizer, ptq_error *err);

/* Gives those two steps their tokens: the first step, and the one at `after_normalizers`. */
ptq_status ptq_read_added_tokens(ptq_tokenizer *tokenizer, const json_t *list,
                                 size_t after_normalizers, ptq_error *err);

/* Completes the templates and the facts, once the post-processor is read. */
ptq_status ptq_finish_templates(ptq_tokenizer *tokenizer, ptq_error *err);

#endif
