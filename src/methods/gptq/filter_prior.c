/* A filter's Hessian is near the Kronecker product of one for its channels and one for its taps.
 * Those two are known far better than the whole, so a Hessian of few rows is drawn towards it. */
#include "methods/gptq/fit.h"

#include "config/tuning.h"

static float *entry(const ptq_hessian *h, size_t row, size_t column)
{
    return h->matrix + h->place_of[row] * h->size + h->place_of[column];
}

static ptq_status find_factors(const ptq_hessian *h, size_t taps, ptq_arena *arena,
                               float **of_channels, float **of_taps, ptq_error *err)
{
    const size_t width = h->size / taps;
    const float trace = h->mean_energy * (float)width;

    PTQ_NEW(*of_channels, arena, width * width, err);
    PTQ_NEW(*of_taps, arena, taps * taps, err);
    for (size_t row = 0; row < h->size; row++) {
        const size_t tap = row / width, channel = row % width;

        *entry(h, row, row) = h->energy[row];
        for (size_t i = 0; i < width; i++)
            (*of_channels)[channel * width + i] += *entry(h, row, tap * width + i) / (float)taps;
        for (size_t i = 0; i < taps; i++)
            (*of_taps)[tap * taps + i] += *entry(h, row, i * width + channel) / trace;
    }
    return PTQ_OK;
}

ptq_status ptq_hessian_add_filter_prior(ptq_hessian *h, size_t taps, size_t rows, ptq_arena *arena,
                                        ptq_error *err)
{
    const size_t width = h->size / taps;
    const float prior_rows = ptq_prior_rows_per_input * (float)h->size;
    const float share = prior_rows / (prior_rows + (float)rows), flat = ptq_shared_tap_weight;
    float *of_channels, *of_taps;
    size_t *tap_at, *channel_at;

    PTQ_TRY(find_factors(h, taps, arena, &of_channels, &of_taps, err));
    PTQ_NEW(tap_at, arena, h->size, err);
    PTQ_NEW(channel_at, arena, h->size, err);
    for (size_t place = 0; place < h->size; place++) {
        tap_at[place] = h->column_at[place] / width;
        channel_at[place] = h->column_at[place] % width;
    }
    for (size_t place = 0; place < h->size; place++) {
        const float *channels = of_channels + channel_at[place] * width;
        const float *tap = of_taps + tap_at[place] * taps;
        float *row = h->matrix + place * h->size;

        /* Errors that all taps share move whole areas, which later pooling does not average out. */
        for (size_t i = 0; i < h->size; i++)
            row[i] =
                (1 - share) * row[i] + channels[channel_at[i]] * (share * tap[tap_at[i]] + flat);
        h->energy[h->column_at[place]] = row[place];
    }
    return PTQ_OK;
}
