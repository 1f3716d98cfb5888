/* The graph shows that a sigmoid or a softmax is among the parts. The values show which channels
 * hold it, through any reshaping: they lie between 0 and 1, and are mostly near 0, as a box's
 * coordinates are not. */
#include "check/kinds/joined_scores.h"

#include "check/kinds/output_source.h"

#include <math.h>

enum { BOX_CHANNELS = 4, FEWEST_ANCHORS = 16, MOST_CHANNELS = 4096 };

typedef struct channel {
    double sum, count;
    bool strays; /* beyond 0 and 1 */
} channel;

static bool survey(const ptq_output_evidence *evidence, int axis, size_t width, channel *channels)
{
    for (size_t s = 0; s < evidence->samples.count; s++) {
        const ptq_tensor *sample = &evidence->samples.items[s];
        const float *values = sample->data, *end = values + ptq_tensor_count(sample);

        if (sample->shape.rank <= axis || (size_t)sample->shape.dims[axis] != width)
            return false;
        const size_t stride = ptq_shape_span(&sample->shape, axis + 1, sample->shape.rank);
        for (size_t c = 0; values < end; c = (c + 1) % width)
            for (size_t i = 0; i < stride; i++, values++) {
                channels[c].sum += *values;
                channels[c].count++;
                channels[c].strays |= *values < 0 || *values > 1;
            }
    }
    return true;
}

/* The longest run of channels between 0 and 1, without the normalized box that it may start with.
 */
static ptq_score_slice longest_run(const channel *channels, size_t width)
{
    const double least_coordinate = 0.25; /* the mean of a box's centre or corner */
    ptq_score_slice longest = {0};

    for (size_t first = 0, end = 0; first < width; first = ++end) {
        while (end < width && !channels[end].strays)
            end++;
        if (end - first >= longest.count)
            longest = (ptq_score_slice){.first = first, .count = end - first};
    }

    const size_t end = longest.first + longest.count;
    const bool has_box_before = channels[0].sum > least_coordinate * channels[0].count &&
                                channels[1].sum > least_coordinate * channels[1].count;
    if (longest.first < BOX_CHANNELS && end > BOX_CHANNELS && has_box_before)
        return (ptq_score_slice){.first = BOX_CHANNELS, .count = end - BOX_CHANNELS};
    return longest;
}

/* Class scores that add up to much on every anchor hold only where there is an object. Another
 * channel then says where: the first of their run, or the first of all. */
static ptq_score_slice with_objectness(ptq_score_slice slice, const channel *channels)
{
    const double least_sum = 0.25;
    double sum = 0;

    for (size_t c = slice.first; c < slice.first + slice.count; c++)
        sum += channels[c].sum / channels[c].count;
    if (sum < least_sum)
        return slice;
    slice.has_objectness = true;
    if (slice.first > 0 && !channels[0].strays && channels[0].sum < least_sum * channels[0].count)
        return slice;
    if (slice.count < 2 || channels[slice.first].sum > least_sum * channels[slice.first].count)
        return (ptq_score_slice){0};
    return (ptq_score_slice){slice.first + 1, slice.count - 1, true, slice.first};
}

bool ptq_find_joined_scores(const ptq_output_evidence *evidence, int *axis, ptq_score_slice *slice)
{
    const ptq_shape *shape = &evidence->samples.items[0].shape;

    if (!evidence->samples.items[0].data || !ptq_joins_a_probability(evidence->value))
        return false;
    for (*axis = shape->rank - 1; *axis > 0; --*axis) {
        const size_t width = (size_t)shape->dims[*axis];
        channel channels[MOST_CHANNELS] = {0};

        if (width <= BOX_CHANNELS || width > MOST_CHANNELS ||
            ptq_shape_span(shape, 1, shape->rank) < FEWEST_ANCHORS * width ||
            !survey(evidence, *axis, width, channels))
            continue;
        *slice = longest_run(channels, width);
        if (slice->count && slice->count + BOX_CHANNELS <= width)
            *slice = with_objectness(*slice, channels);
        if (slice->count && slice->count + BOX_CHANNELS <= width)
            return true;
    }
    *slice = (ptq_score_slice){0};
    return false;
}
