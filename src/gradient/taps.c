#include "gradient/taps.h"

typedef struct reach {
    int64_t start;      /* the input under tap 0 */
    int64_t first, end; /* the taps on the input */
} reach;

ptq_status ptq_window_taps_start(const ptq_window *window, ptq_arena *arena, ptq_window_taps *taps,
                                 ptq_error *err)
{
    size_t most = 1;

    for (int i = 0; i < PTQ_WINDOW_AXES; i++)
        most *= (size_t)PTQ_MIN(window->axes[i].kernel, window->axes[i].in);
    *taps = (ptq_window_taps){.window = window};
    PTQ_NEW(taps->items, arena, most, err);
    return PTQ_OK;
}

static int64_t taps_within(const ptq_window_axis *a, int64_t distance)
{
    if (distance <= 0)
        return 0;
    return PTQ_MIN(a->dilation == 1 ? distance : (distance - 1) / a->dilation + 1, a->kernel);
}

void ptq_window_taps_next(ptq_window_taps *taps)
{
    const ptq_window_axis *a = taps->window->axes;
    ptq_window_tap *tap = taps->items;
    reach r[PTQ_WINDOW_AXES];

    taps->padded = 1;
    for (int i = 0; i < PTQ_WINDOW_AXES; i++) {
        const int64_t start = taps->next[i] * a[i].stride - a[i].before;

        r[i] = (reach){start, taps_within(&a[i], -start), taps_within(&a[i], a[i].in - start)};
        taps->padded *= (size_t)taps_within(&a[i], a[i].in + a[i].after - start);
    }
    for (int64_t z = r[0].first; z < r[0].end; z++)
        for (int64_t y = r[1].first; y < r[1].end; y++) {
            const int64_t slice = (int64_t)taps->image * a[0].in + r[0].start + z * a[0].dilation;
            const int64_t line = slice * a[1].in + r[1].start + y * a[1].dilation;
            const int64_t number = (z * a[1].kernel + y) * a[2].kernel;
            const int64_t pixel = line * a[2].in + r[2].start, step = a[2].dilation;

            for (int64_t x = r[2].first; x < r[2].end; x++)
                *tap++ = (ptq_window_tap){(size_t)(number + x), (size_t)(pixel + x * step)};
        }
    taps->count = (size_t)(tap - taps->items);

    int axis = PTQ_WINDOW_AXES - 1;
    for (; axis >= 0 && ++taps->next[axis] == a[axis].out; axis--)
        taps->next[axis] = 0;
    taps->image += axis < 0;
}
