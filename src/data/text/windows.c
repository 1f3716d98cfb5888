#include "data/text/windows.h"

/* As numpy.linspace(0, last, count).astype(int) has it. */
static size_t spread(size_t index, size_t count, size_t last)
{
    if (!index)
        return 0;
    return index == count - 1 ? last
                              : (size_t)((double)index * ((double)last / (double)(count - 1)));
}

static ptq_status cut(const ptq_tokens *opening, const ptq_tokens *text, ptq_windowing wanted,
                      ptq_arena *arena, ptq_windows *windows, ptq_error *err)
{
    const size_t room = wanted.length - PTQ_MIN(opening->count, wanted.length);
    const size_t step = PTQ_MIN(room, text->count / wanted.batch), span = step * wanted.batch;

    if (step < 2 || !wanted.count)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%zu tokens of text fill no window; give more, or a longer window",
                        text->count);

    const size_t batches = PTQ_MIN(wanted.count, text->count / span);
    *windows = (ptq_windows){.rows = batches * wanted.batch, .length = opening->count + step};
    PTQ_NEW(windows->tokens, arena, windows->rows * windows->length, err);
    for (size_t row = 0; row < windows->rows; row++) {
        const size_t first =
            spread(row / wanted.batch, batches, text->count - span) + row % wanted.batch * step;
        ptq_token *window = windows->tokens + row * windows->length;

        for (size_t i = 0; i < windows->length; i++)
            window[i] =
                i < opening->count ? opening->items[i] : text->items[first + i - opening->count];
    }
    return PTQ_OK;
}

ptq_status ptq_windows_cut(const ptq_tokenizer *tokenizer, ptq_bytes text, ptq_windowing wanted,
                           ptq_arena *arena, ptq_windows *windows, ptq_error *err)
{
    ptq_arena work = {0};
    ptq_tokens tokens;
    ptq_status status = ptq_tokenize(tokenizer, text, wanted.pool, &work, &tokens, err);

    if (status == PTQ_OK)
        status =
            cut(&ptq_tokenizer_facts_of(tokenizer)->opening, &tokens, wanted, arena, windows, err);
    ptq_arena_free(&work);
    return status;
}
