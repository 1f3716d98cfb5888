/* Taking text through the steps. */
#include "tokenizer/steps.h"

enum { BETWEEN_POLLS = 1 << 14 };

ptq_status ptq_encoder_poll(ptq_encoder *encoder)
{
    return encoder->pool && ++encoder->calls % BETWEEN_POLLS == 0
               ? ptq_pool_poll(encoder->pool, encoder->err)
               : PTQ_OK;
}

ptq_status ptq_pass_on(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    return piece.size ? step[1].run(step + 1, encoder, piece) : PTQ_OK;
}

void ptq_write_text(const ptq_step *step, ptq_encoder *encoder, ptq_bytes text, uint32_t origin)
{
    encoder->room -= PTQ_MIN(text.size, encoder->room);
    if (!encoder->room || !text.size)
        return;
    ptq_buffer_append(&encoder->written[step - encoder->steps].bytes, text.data, text.size);
    for (size_t i = 0; i < text.size; i++)
        ptq_buffer_append(&encoder->written[step - encoder->steps].origins, &origin, sizeof origin);
}

void ptq_write_piece(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    for (size_t at = 0, end; at < piece.size; at = end) {
        end = at + ptq_utf8_size(piece.data[at]);
        ptq_write_text(step, encoder, ptq_bytes_at(piece, at, end), ptq_origin(piece, at));
    }
}

void ptq_write_character(const ptq_step *step, ptq_encoder *encoder, int32_t code, uint32_t origin)
{
    uint8_t bytes[4];
    const size_t size = (size_t)utf8proc_encode_char(code, bytes);

    ptq_write_text(step, encoder, (ptq_bytes){bytes, size}, origin);
}

ptq_status ptq_pass_written(const ptq_step *step, ptq_encoder *encoder)
{
    ptq_buffer *bytes = &encoder->written[step - encoder->steps].bytes;
    ptq_buffer *origins = &encoder->written[step - encoder->steps].origins;
    const ptq_piece piece = {.data = (const uint8_t *)bytes->data,
                             .size = bytes->size,
                             .origins = (const uint32_t *)origins->data};

    PTQ_TRY_MEMORY(!bytes->failed && !origins->failed, encoder->err);
    if (!encoder->room)
        return ptq_fail(encoder->err, PTQ_ERR_MODEL,
                        "the tokenizer makes the text over %d times as long; check its normalizer",
                        PTQ_MOST_TEXT_GROWTH);
    bytes->size = origins->size = 0;
    return ptq_pass_on(step, encoder, piece);
}

ptq_status ptq_emit(ptq_encoder *encoder, uint32_t id, ptq_piece word, size_t at)
{
    const ptq_token token = {.id = id == PTQ_ABSENT ? encoder->tokenizer->unknown : id,
                             .offset = ptq_origin(word, at)};

    if (token.id == PTQ_ABSENT)
        return ptq_fail(encoder->err, PTQ_ERR_DATA,
                        "the tokenizer has no token for the text at U+%04X, and none for unknown "
                        "text; remove it",
                        (unsigned)ptq_utf8_code(word.data + at));
    PTQ_PUSH(*encoder->tokens, encoder->arena, encoder->err, token);
    return ptq_encoder_poll(encoder);
}

bool ptq_has_byte_tokens(const ptq_tokenizer *tokenizer, ptq_bytes text)
{
    for (size_t i = 0; i < text.size; i++)
        if (tokenizer->bytes[text.data[i]] == PTQ_ABSENT)
            return false;
    return true;
}

ptq_status ptq_encoder_run(ptq_encoder *encoder, ptq_bytes text)
{
    const ptq_piece whole = {.data = text.data, .size = text.size};

    if (!text.size)
        return PTQ_OK;
    encoder->room = PTQ_MIN(PTQ_MOST_TEXT_GROWTH * (text.size + 16), INT32_MAX);
    PTQ_TRY_MEMORY(encoder->match = pcre2_match_data_create(1, NULL), encoder->err);

    const ptq_status status = encoder->steps->run(encoder->steps, encoder, whole);
    pcre2_match_data_free(encoder->match);
    for (size_t i = 0; i < PTQ_COUNT(encoder->written); i++) {
        ptq_buffer_free(&encoder->written[i].bytes);
        ptq_buffer_free(&encoder->written[i].origins);
    }
    ptq_arena_free(&encoder->scratch);
    return status;
}

ptq_status ptq_tokenize(const ptq_tokenizer *tokenizer, ptq_bytes text, ptq_pool *pool,
                        ptq_arena *arena, ptq_tokens *tokens, ptq_error *err)
{
    ptq_encoder encoder = {.tokenizer = tokenizer,
                           .steps = tokenizer->steps,
                           .pool = pool,
                           .arena = arena,
                           .tokens = tokens,
                           .err = err};

    *tokens = (ptq_tokens){0};
    if (text.size > PTQ_MOST_TEXT_BYTES)
        return ptq_fail(err, PTQ_ERR_DATA, "the text has more than %d MiB; give a part of it",
                        PTQ_MOST_TEXT_BYTES >> 20);

    const size_t valid = ptq_utf8_valid_size(text);
    if (valid < text.size)
        return ptq_fail(err, PTQ_ERR_DATA, "the text is not UTF-8 at byte %zu; convert it", valid);
    return ptq_encoder_run(&encoder, text);
}
