/* The steps that change the text before it is split. */
#include "tokenizer/steps.h"

#include <stdlib.h>

enum { AROUND_MATCH = 1 }; /* the mode that keeps the match, with the step's text on both sides */

ptq_status ptq_replace_matches(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    for (ptq_segment at = {0};;) {
        PTQ_TRY(ptq_segment_next(step->pattern, encoder, piece, &at));
        if (at.is_past_end)
            return ptq_pass_written(step, encoder);
        if (!at.is_match && at.end - at.first == piece.size && !at.has_match)
            return ptq_pass_on(step, encoder, piece);

        const uint32_t origin =
            ptq_origin(piece, at.end ? ptq_utf8_previous(piece.data, at.end) : 0);
        if (at.is_match)
            ptq_write_text(step, encoder, step->text, origin);
        if (!at.is_match || step->mode == AROUND_MATCH)
            ptq_write_piece(step, encoder, ptq_slice(piece, at.first, at.end));
        if (at.is_match && step->mode == AROUND_MATCH)
            ptq_write_text(step, encoder, step->text, origin);
    }
}

ptq_status ptq_prepend(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    const bool has_it =
        piece.size >= step->text.size && memcmp(piece.data, step->text.data, step->text.size) == 0;

    if ((has_it && step->mode != PTQ_PREPEND_ALWAYS) ||
        (ptq_origin(piece, 0) && step->mode == PTQ_PREPEND_IF_MISSING_AT_START))
        return ptq_pass_on(step, encoder, piece);
    ptq_write_text(step, encoder, step->text, ptq_origin(piece, 0));
    ptq_write_piece(step, encoder, piece);
    return ptq_pass_written(step, encoder);
}

static ptq_status lowercase(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };

    for (size_t at = 0; at < piece.size; at += ptq_utf8_size(piece.data[at])) {
        const int32_t code = ptq_utf8_code(piece.data + at);

        ptq_write_character(step, encoder, utf8proc_tolower(code), ptq_origin(piece, at));
        if (code == DOTTED_CAPITAL_I)
            ptq_write_character(step, encoder, DOT_ABOVE, ptq_origin(piece, at));
    }
    return ptq_pass_written(step, encoder);
}

/* Where the part from `first` on can end, to be normalized by itself: ASCII never joins what is
 * before it, nor does a space or a line end take marks. Sorting marks takes quadratic time, so a
 * run of them that no language has is cut too. */
static size_t end_of_part(ptq_piece piece, size_t first)
{
    enum { MOST_MARKS = 256 };
    size_t end = first + ptq_utf8_size(piece.data[first]), marks = 0;

    while (piece.data[first] > ' ' && end < piece.size && piece.data[end] > 0x7f &&
           marks < MOST_MARKS) {
        const utf8proc_property_t *about = utf8proc_get_property(ptq_utf8_code(piece.data + end));

        marks = about->boundclass == UTF8PROC_BOUNDCLASS_EXTEND ? marks + 1 : 0;
        end += ptq_utf8_size(piece.data[end]);
    }
    return end;
}

static ptq_status normalize_part(const ptq_step *step, ptq_encoder *encoder, ptq_piece part)
{
    uint8_t *normal;
    const ptrdiff_t size = utf8proc_map(part.data, (ptrdiff_t)part.size, &normal,
                                        (utf8proc_option_t)(step->mode | UTF8PROC_STABLE));

    PTQ_TRY_MEMORY(size >= 0, encoder->err);
    /* Characters take their origins in order, and any more than there were take the last. */
    for (size_t at = 0, from = 0; at < (size_t)size; at += ptq_utf8_size(normal[at])) {
        const size_t next = from + ptq_utf8_size(part.data[from]);

        ptq_write_text(step, encoder, (ptq_bytes){normal + at, ptq_utf8_size(normal[at])},
                       ptq_origin(part, from));
        from = next < part.size ? next : from;
    }
    free(normal);
    return PTQ_OK;
}

/* The mode has utf8proc's options. */
static ptq_status normalize(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    for (size_t at = 0, end; at < piece.size; at = end) {
        end = end_of_part(piece, at);
        if (end - at == 1)
            ptq_write_piece(step, encoder, ptq_slice(piece, at, end));
        else
            PTQ_TRY(normalize_part(step, encoder, ptq_slice(piece, at, end)));
    }
    return ptq_pass_written(step, encoder);
}

static ptq_status add_replacement(ptq_tokenizer *tokenizer, const char *expression,
                                  const char *text, int mode, ptq_error *err)
{
    const ptq_step step = {ptq_replace_matches, .text = ptq_bytes_of_text(text), .mode = mode};

    return ptq_add_matching_step(tokenizer, step, expression, NULL, err);
}

static ptq_status read_normal_form(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    const char *form = ptq_json_get_text(part, "type", "");
    const int options = (strchr(form, 'C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                        (strchr(form, 'K') ? UTF8PROC_COMPAT : 0);

    return ptq_add_step(tokenizer, (ptq_step){normalize, .mode = options}, err);
}

static ptq_status read_lowercase(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    (void)part;
    return ptq_add_step(tokenizer, (ptq_step){.run = lowercase}, err);
}

static ptq_status read_bert(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    static const char ideograph[] =
        "[\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}"
        "\\x{2a700}-\\x{2b81f}\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}]";
    static const char control[] =
        "[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\x7f-\\x{9f}\\p{Cf}\\p{Co}\\x{fffd}]";
    const bool lowers = ptq_read_flag(part, "lowercase", true);

    if (ptq_read_flag(part, "clean_text", true)) {
        PTQ_TRY(add_replacement(tokenizer, control, "", 0, err));
        PTQ_TRY(add_replacement(tokenizer, "[^\\S ]", " ", 0, err));
    }
    if (ptq_read_flag(part, "handle_chinese_chars", true))
        PTQ_TRY(add_replacement(tokenizer, ideograph, " ", AROUND_MATCH, err));
    if (ptq_read_flag(part, "strip_accents", lowers)) {
        PTQ_TRY(ptq_add_step(tokenizer, (ptq_step){normalize, .mode = UTF8PROC_DECOMPOSE}, err));
        PTQ_TRY(add_replacement(tokenizer, "\\p{Mn}", "", 0, err));
    }
    return lowers ? read_lowercase(tokenizer, part, err) : PTQ_OK;
}

static ptq_status read_nmt(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    static const char blank[] =
        "[\\t\\n\\f\\r\\x{1680}\\x{200b}-\\x{200f}\\x{2028}\\x{2029}\\x{2581}\\x{feff}\\x{fffd}]";

    (void)part;
    PTQ_TRY(
        add_replacement(tokenizer, "[\\x01-\\x08\\x0b\\x0e-\\x1f\\x7f\\x{8f}\\x{9f}]", "", 0, err));
    return add_replacement(tokenizer, blank, " ", 0, err);
}

static ptq_status read_strip(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    if (ptq_read_flag(part, "strip_left", true))
        PTQ_TRY(add_replacement(tokenizer, "\\A\\s+", "", 0, err));
    return ptq_read_flag(part, "strip_right", true)
               ? add_replacement(tokenizer, "(?<!\\s)\\s++\\z", "", 0, err)
               : PTQ_OK;
}

static ptq_status read_strip_accents(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    (void)part;
    return add_replacement(tokenizer, "\\p{M}", "", 0, err);
}

static ptq_status read_replace(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    ptq_step step = {.run = ptq_replace_matches};

    PTQ_TRY(ptq_read_string(json_object_get(part, "content"), "content", &tokenizer->arena,
                            &step.text, err));
    return ptq_add_matching_step(tokenizer, step, NULL, part, err);
}

static ptq_status read_prepend(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    ptq_step step = {ptq_prepend, .mode = PTQ_PREPEND_ALWAYS};

    PTQ_TRY(ptq_read_string(json_object_get(part, "prepend"), "prepend", &tokenizer->arena,
                            &step.text, err));
    return ptq_add_step(tokenizer, step, err);
}

const ptq_part_type ptq_normalizers[] = {
    {"BertNormalizer", read_bert},
    {"ByteLevel", ptq_read_byte_mapping},
    {"Lowercase", read_lowercase},
    {"NFC", read_normal_form},
    {"NFD", read_normal_form},
    {"NFKC", read_normal_form},
    {"NFKD", read_normal_form},
    {"Nmt", read_nmt},
    {"Precompiled", ptq_read_precompiled},
    {"Prepend", read_prepend},
    {"Replace", read_replace},
    {"Strip", read_strip},
    {"StripAccents", read_strip_accents},
    {0},
};
