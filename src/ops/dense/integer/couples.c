/* Finds steps of a panel whose products can share their 16-bit sums. Each such couple saves one
 * multiplication in four. */
#include "ops/dense/code_matrix.h"

#include <string.h>

enum {
    MOST_PAIRS = PTQ_MOST_CODE_COLUMNS * PTQ_STEP_BYTES / 2,
    /* Steps that wait for a partner. Each new step is compared with all of them. */
    MOST_WAITING = 32,
    COMPARED_AT_ONCE = 32,
};

typedef struct candidate {
    size_t share;
    uint32_t step;
    /* For each pair of weights the sum of its positive ones, and then the size of its negative. */
    uint8_t reach[2 * MOST_PAIRS];
} candidate;

typedef struct matcher {
    const int8_t *shares;
    size_t step_bytes;
    uint8_t *weights;
    uint32_t *listed;
    size_t front, back; /* couples fill the list from its start, and single steps from its end */
    size_t waiting_count;
    candidate waiting[MOST_WAITING];
} matcher;

static void measure(const int8_t *restrict weights, size_t pairs, uint8_t *restrict reach)
{
    for (size_t i = 0; i < pairs; i++) {
        const int8_t a = weights[2 * i], b = weights[2 * i + 1];

        reach[i] = (uint8_t)(PTQ_MAX(a, 0) + PTQ_MAX(b, 0));
        reach[pairs + i] = (uint8_t)(reach[i] - a - b);
    }
}

static bool fit_together(const candidate *a, const candidate *b, size_t count)
{
    for (size_t first = 0; first < count; first += COMPARED_AT_ONCE) {
        uint8_t over = 0;

        for (size_t i = first; i < first + COMPARED_AT_ONCE; i++)
            over |= a->reach[i] > (uint8_t)(PTQ_PAIR_LIMIT - b->reach[i]);
        if (over)
            return false;
    }
    return true;
}

static void place(const matcher *m, const candidate *c, size_t at)
{
    m->listed[at] = c->step;
    memcpy(m->weights + at * m->step_bytes, m->shares + c->share * m->step_bytes, m->step_bytes);
}

/* Where too many wait, the one that the new step would displace stays single. */
static void offer(matcher *m, size_t share, uint32_t step)
{
    candidate next = {share, step, {0}};

    measure(m->shares + share * m->step_bytes, m->step_bytes / 2, next.reach);
    for (candidate *c = m->waiting; c < m->waiting + m->waiting_count; c++)
        if (fit_together(c, &next, m->step_bytes)) {
            place(m, c, m->front++);
            place(m, &next, m->front++);
            *c = m->waiting[--m->waiting_count];
            return;
        }
    if (m->waiting_count < MOST_WAITING) {
        m->waiting[m->waiting_count++] = next;
        return;
    }
    place(m, &m->waiting[step % MOST_WAITING], --m->back);
    m->waiting[step % MOST_WAITING] = next;
}

bool ptq_couple_steps(const int8_t *shares, size_t step_count, size_t step_bytes, uint8_t *weights,
                      uint32_t *listed, ptq_panel *panel)
{
    const size_t count = step_count + panel->listed_count;
    matcher m = {shares, step_bytes, weights, listed, .back = count};

    /* What a step could not hold is small, and so a likely partner for the full steps near it. */
    for (size_t step = 0, repeat = 0; step < step_count; step++) {
        offer(&m, step, (uint32_t)step);
        for (; repeat < panel->listed_count && panel->listed[repeat] == step; repeat++)
            offer(&m, step_count + repeat, (uint32_t)step);
    }
    while (m.waiting_count)
        place(&m, &m.waiting[--m.waiting_count], --m.back);
    /* A listed step that is single runs slower than one that is not listed. */
    if (m.front < 2 * (count - m.front))
        return false;
    panel->listed = listed;
    panel->listed_count = count;
    panel->couple_count = m.front / 2;
    return true;
}
