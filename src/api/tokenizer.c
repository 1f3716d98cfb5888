#include "api/handles.h"
#include "formats/gguf/vocabulary.h"

#include "data/text/windows.h"

#include <stdlib.h>

static ptq_status copy_ids(ptq_windows windows, ptq_token_ids **ids, ptq_error *err)
{
    const size_t count = windows.rows * windows.length;
    ptq_token_ids *made = malloc(sizeof *made + count * sizeof *made->ids);

    PTQ_TRY_MEMORY(made, err);

    int64_t *values = (int64_t *)(made + 1);
    for (size_t i = 0; i < count; i++)
        values[i] = windows.tokens[i].id;
    *made = (ptq_token_ids){values, windows.rows, windows.length};
    *ids = made;
    return PTQ_OK;
}

ptq_status ptq_tokenizer_open(ptq_context *context, const char *path, ptq_tokenizer **tokenizer)
{
    PTQ_NEED(context, path && tokenizer);
    *tokenizer = NULL;
    return ptq_api_end(context, ptq_tokenizer_read_any(path, tokenizer, &context->err));
}

static ptq_status encode(const ptq_tokenizer *tokenizer, ptq_bytes text, bool special_tokens,
                         ptq_arena *work, ptq_token_ids **ids, ptq_error *err)
{
    ptq_tokens plain, row;

    PTQ_TRY(ptq_tokenize(tokenizer, text, NULL, work, &plain, err));
    row = plain;
    if (special_tokens)
        PTQ_TRY(ptq_add_special_tokens(tokenizer, &plain, 1, SIZE_MAX, work, &row, err));
    return copy_ids((ptq_windows){row.items, 1, row.count}, ids, err);
}

ptq_status ptq_tokenizer_encode(ptq_context *context, const ptq_tokenizer *tokenizer,
                                const char *text, size_t size, bool special_tokens,
                                ptq_token_ids **ids)
{
    ptq_arena work = {0};

    PTQ_NEED(context, tokenizer && (text || !size) && ids);
    *ids = NULL;

    const ptq_status status = encode(tokenizer, (ptq_bytes){(const uint8_t *)text, size},
                                     special_tokens, &work, ids, &context->err);
    ptq_arena_free(&work);
    return ptq_api_end(context, status);
}

ptq_status ptq_tokenizer_windows(ptq_context *context, const ptq_tokenizer *tokenizer,
                                 const char *text, size_t size, size_t length, size_t count,
                                 ptq_token_ids **ids)
{
    ptq_arena work = {0};
    ptq_windows windows;

    PTQ_NEED(context, tokenizer && (text || !size) && ids);
    *ids = NULL;

    ptq_status status = ptq_api_start_threads(context);
    if (status == PTQ_OK)
        status = ptq_windows_cut(tokenizer, (ptq_bytes){(const uint8_t *)text, size},
                                 (ptq_windowing){length, count, 1, context->engine.pool}, &work,
                                 &windows, &context->err);
    if (status == PTQ_OK)
        status = copy_ids(windows, ids, &context->err);
    ptq_arena_free(&work);
    return ptq_api_end(context, status);
}

void ptq_token_ids_free(ptq_token_ids *ids)
{
    free(ids);
}

void ptq_tokenizer_close(ptq_tokenizer *tokenizer)
{
    ptq_tokenizer_free(tokenizer);
}
