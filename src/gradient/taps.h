/* The input pixels under each place of a sliding window. */
#ifndef PTQ_GRADIENT_TAPS_H
#define PTQ_GRADIENT_TAPS_H

#include "ops/window.h"

typedef struct ptq_window_tap {
    size_t number; /* in the kernel */
    size_t pixel;  /* counted through the whole batch */
} ptq_window_tap;

typedef struct ptq_window_taps {
    const ptq_window *window;
    ptq_window_tap *items; /* those that fall on the input */
    size_t count;
    size_t padded; /* how many fall on the input or its pads */
    size_t image;
    int64_t next[PTQ_WINDOW_AXES];
} ptq_window_taps;

ptq_status ptq_window_taps_start(const ptq_window *window, ptq_arena *arena, ptq_window_taps *taps,
                                 ptq_error *err);

/* Lists those of the next output pixel, from the first on. */
void ptq_window_taps_next(ptq_window_taps *taps);

#endif
