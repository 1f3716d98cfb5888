/* A tokenizer's regular expressions are written for Oniguruma. PCRE2 runs them, once the parts that
 * it reads differently are rewritten or refused. */
#include "tokenizer/steps.h"

#define WORD_MEMBERS "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
/* Outside a class, Oniguruma also counts the superscripts and fractions of Latin-1. */
#define ALL_WORD_MEMBERS WORD_MEMBERS "\\xb2\\xb3\\xb9\\xbc-\\xbe"
#define WORD "[" ALL_WORD_MEMBERS "]"

static const struct {
    char letter;
    const char *alone, *in_class; /* NULL where it is refused */
} escapes[] = {
    {'s', "\\p{White_Space}", "\\p{White_Space}"},
    {'S', "\\P{White_Space}", "\\P{White_Space}"},
    {'w', WORD, WORD_MEMBERS},
    {'W', "[^" ALL_WORD_MEMBERS "]", NULL},
    {'b', "(?:(?<=" WORD ")(?!" WORD ")|(?<!" WORD ")(?=" WORD "))", "\\x08"},
    {'B', "(?:(?<=" WORD ")(?=" WORD ")|(?<!" WORD ")(?!" WORD "))", NULL},
    {'h', "[0-9A-Fa-f]", "0-9A-Fa-f"},
    {'v', "\\x0b", "\\x0b"},
};

typedef struct translation {
    const char *at; /* terminated */
    size_t classes; /* how many are open */
    ptq_buffer out;
} translation;

static void put(translation *self, const char *text, size_t skipped)
{
    ptq_buffer_append(&self->out, text, strlen(text));
    self->at += skipped;
}

static void copy(translation *self, size_t size)
{
    ptq_buffer_append(&self->out, self->at, size);
    self->at += size;
}

/* Each of these takes one element, or returns false at one that we cannot follow. */
static bool take_escape(translation *self)
{
    const char letter = self->at[1];

    for (size_t i = 0; i < PTQ_COUNT(escapes); i++)
        if (escapes[i].letter == letter) {
            const char *same = self->classes ? escapes[i].in_class : escapes[i].alone;

            if (same)
                put(self, same, 2);
            return same;
        }
    if (!letter || strchr("CEGHKNOQVYy", letter))
        return false;

    const char *brace = strchr("pPx", letter) && self->at[2] == '{' ? strchr(self->at, '}') : NULL;
    copy(self, brace ? (size_t)(brace + 1 - self->at) : 2);
    return true;
}

/* A class within a class adds its members. */
static bool take_in_class(translation *self)
{
    const char *at = self->at;

    if ((at[0] == '&' && at[1] == '&') || (at[0] == '[' && (at[1] == '^' || at[1] == ':')))
        return false;
    self->classes += at[0] == '[';
    self->classes -= at[0] == ']';
    if (at[0] == '[' || (at[0] == ']' && self->classes))
        self->at++;
    else
        copy(self, 1);
    return true;
}

static bool take_element(translation *self)
{
    const char *at = self->at;

    if (at[0] == '\\')
        return take_escape(self);
    if (self->classes)
        return take_in_class(self);
    if (at[0] == '[') {
        const size_t opening = 1 + (at[1] == '^');

        self->classes = 1;
        copy(self, opening + (at[opening] == ']'));
        return true;
    }
    /* To Oniguruma, {1,3}+ is not possessive, {2}? is optional, and (?m) lets a dot match all. */
    if (at[0] == '{') {
        const char *end = at + 1 + strspn(at + 1, "0123456789,");
        const bool is_range = memchr(at, ',', (size_t)(end - at));

        if (*end == '}' && (at[1] == ',' || end[1] == '+' || (end[1] == '?' && !is_range)))
            return false;
    }
    if (at[0] == '(' && (at[1] == '*' || (at[1] == '?' && at[2 + strspn(at + 2, "ix-")] == 'm')))
        return false;
    copy(self, 1);
    return true;
}

static ptq_status compile(ptq_bytes expression, uint32_t options, pcre2_code **pattern,
                          ptq_error *err)
{
    PCRE2_UCHAR why[128];
    size_t place;
    int code;

    *pattern = pcre2_compile(expression.size ? expression.data : (PCRE2_SPTR) "", expression.size,
                             PCRE2_UTF | options, &code, &place, NULL);
    if (*pattern)
        return PTQ_OK;
    PTQ_TRY_MEMORY(code != PCRE2_ERROR_HEAP_FAILED, err);
    pcre2_get_error_message(code, why, sizeof why);
    return ptq_fail(err, PTQ_ERR_MODEL, "its pattern is not supported: %s", (const char *)why);
}

ptq_status ptq_pattern_compile(ptq_bytes expression, bool literal, pcre2_code **pattern,
                               ptq_error *err)
{
    translation self = {.at = (const char *)expression.data};
    const char *end = self.at + expression.size;
    ptq_status status = PTQ_OK;

    if (literal)
        return compile(expression, PCRE2_LITERAL, pattern, err);
    while (self.at < end && status == PTQ_OK)
        if (!take_element(&self))
            status =
                ptq_fail(err, PTQ_ERR_MODEL, "its pattern is not supported at '%.20s'", self.at);
    if (status == PTQ_OK)
        status = ptq_buffer_check(&self.out, err);
    if (status == PTQ_OK)
        status = compile((ptq_bytes){(const uint8_t *)self.out.data, self.out.size},
                         PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, pattern, err);
    ptq_buffer_free(&self.out);
    return status;
}

ptq_status ptq_pattern_find(const pcre2_code *pattern, ptq_encoder *encoder, ptq_bytes text,
                            size_t from, size_t *first, size_t *end)
{
    const int found =
        pcre2_match(pattern, text.data, text.size, from, PCRE2_NO_UTF_CHECK, encoder->match, NULL);
    const size_t *bounds = pcre2_get_ovector_pointer(encoder->match);

    PTQ_TRY_MEMORY(found != PCRE2_ERROR_NOMEMORY, encoder->err);
    if (found < PCRE2_ERROR_NOMATCH)
        return ptq_fail(encoder->err, PTQ_ERR_DATA,
                        "the tokenizer's pattern takes too many steps on this text; remove very "
                        "long runs of one kind of character");
    *first = found < 0 ? SIZE_MAX : bounds[0];
    *end = found < 0 ? SIZE_MAX : bounds[1];
    return PTQ_OK;
}

ptq_status ptq_segment_next(const pcre2_code *pattern, ptq_encoder *encoder, ptq_piece piece,
                            ptq_segment *segment)
{
    const ptq_bytes text = {piece.data, piece.size};
    const size_t from = segment->end;
    size_t first = from, end = segment->match_end;

    if (from == piece.size && !segment->has_match) {
        segment->is_past_end = true;
        return PTQ_OK;
    }
    if (!segment->has_match)
        PTQ_TRY(ptq_pattern_find(pattern, encoder, text, from, &first, &end));
    /* An empty match does not count right after another match. */
    if (end == from && segment->is_match)
        PTQ_TRY(ptq_pattern_find(pattern, encoder, text, from + ptq_utf8_size(piece.data[from]),
                                 &first, &end));
    if (first == from)
        *segment = (ptq_segment){.first = from, .end = end, .is_match = true};
    else
        *segment = (ptq_segment){.first = from,
                                 .end = PTQ_MIN(first, piece.size),
                                 .match_end = end,
                                 .has_match = first != SIZE_MAX};
    return PTQ_OK;
}

void ptq_tokenizer_digest_libraries(ptq_digest *digest)
{
    char version[64] = "";

    pcre2_config(PCRE2_CONFIG_VERSION, version);
    ptq_digest_add_text(digest, version);
    ptq_digest_add_text(digest, utf8proc_version());
}
