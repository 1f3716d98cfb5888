/* The lines under a line of output are interleaved, so that one word holds a channel's codes down a
 * column of the filter. The product kernels then take a step for each such column. A band of lines
 * is done at a time, within the cache. */
#include "ops/dense/conv.h"

#include "ops/dense/code_matrix.h"

#include <string.h>

enum {
    BAND_BYTES = 16 << 10,
    FEWEST_SHARING_LINES =
        8, /* since each band does the groups that it shares with the next again */
    LONGEST_SPAN = 16,
    LONGEST_WORD = 4,
};

struct ptq_code_depthwise {
    size_t channels, multiplier, taps; /* the channels are the output's */
    const int16_t *weights;            /* [channel][tap], less their zero points */
    size_t shares;                     /* how many words it takes to hold the largest of them */
    const int32_t *bias;
    uint8_t input_zero;
};

struct ptq_code_depthwise_plan {
    const ptq_code_depthwise *packed;
    ptq_window window;
    /* A row of the product is this many neighbouring pixels, which together fill its vectors. */
    size_t span;
    /* The filter's lines come in groups, one to a word. */
    size_t filter_lines, groups;
    /* The band has a slot for each group of each line of output. Where a line's later groups are
     * the first of later lines, they share those slots. */
    bool shares_groups;
    size_t line_slots, group_slots; /* from one to the next */
    size_t line_words, band_lines, band_slots;
    ptq_code_matrix matrix;
    ptq_finish finish;
    ptrdiff_t *rows, *steps;
    size_t band_at, pad_at, sums_at; /* in the scratch */
};

/* The part of a weight that share number `share` of `shares` holds. */
static int share_of(int weight, size_t share, size_t shares)
{
    return weight * (int)(share + 1) / (int)shares - weight * (int)share / (int)shares;
}

ptq_status ptq_code_depthwise_pack(const ptq_call *call, const ptq_filter *filter,
                                   const ptq_product *layer, ptq_arena *arena,
                                   const ptq_code_depthwise **packed, ptq_error *err)
{
    const ptq_code_kernel *kernel = &call->kernels->integer.depthwise;
    const size_t channels = filter->groups * filter->outputs, taps = filter->taps;
    size_t shares = 1;
    ptq_code_depthwise *made;
    int16_t *weights;
    uint32_t *bias;

    PTQ_NEW(made, arena, 1, err);
    PTQ_NEW(weights, arena, channels * taps, err);
    PTQ_NEW(bias, arena, channels, err);
    for (size_t channel = 0, at = 0; channel < channels; channel++) {
        uint32_t total = 0;

        for (size_t tap = 0; tap < taps; tap++, at++) {
            weights[at] = (int16_t)ptq_product_code(layer, at, channel);
            total += (uint32_t)weights[at];
            while (kernel->word != PTQ_INT16_WORD &&
                   (weights[at] > (int)shares * INT8_MAX || weights[at] < (int)shares * INT8_MIN))
                shares++;
        }
        bias[channel] = ptq_code_bias(layer, kernel, channel, (int32_t)total);
    }
    *made = (ptq_code_depthwise){
        .channels = channels,
        .multiplier = filter->outputs,
        .taps = taps,
        .weights = weights,
        .shares = shares,
        .bias = (const int32_t *)bias,
        .input_zero = (uint8_t)layer->input_zero,
    };
    *packed = made;
    return PTQ_OK;
}

/* Neighbouring outputs read neighbouring inputs only at a stride of 1. A panel's own work counts
 * for half a vector. */
static size_t best_span(const ptq_code_kernel *kernel, const ptq_window_axis *x, size_t channels)
{
    size_t best = 1, least_work = SIZE_MAX;

    for (size_t span = 1; x->stride == 1 && span <= LONGEST_SPAN; span++) {
        const size_t columns = span * channels;
        const size_t work =
            (size_t)x->out / span *
            (2 * ptq_divide_up(columns, kernel->lanes) + ptq_divide_up(columns, kernel->columns));

        if ((size_t)x->out % span == 0 && work < least_work &&
            (span == 1 || columns <= 4 * kernel->columns))
            best = span, least_work = work;
    }
    return best;
}

/* The steps go by share, group of lines and column of the filter. */
static void lay_out_column(const ptq_code_depthwise_plan *plan, size_t channel, uint8_t *to,
                           size_t step_bytes)
{
    const ptq_code_depthwise *packed = plan->packed;
    const size_t length = ptq_word_length(plan->matrix.kernel->word);
    const size_t width = (size_t)plan->window.axes[PTQ_WIDTH].kernel;
    const int16_t *weights = packed->weights + channel * packed->taps;

    for (size_t share = 0; share < packed->shares; share++)
        for (size_t line = 0; line < plan->filter_lines; line++)
            for (size_t x = 0; x < width; x++) {
                const int weight = share_of(weights[line * width + x], share, packed->shares);
                void *word = to + ((share * plan->groups + line / length) * width + x) * step_bytes;

                if (length == LONGEST_WORD)
                    ((int8_t *)word)[line % length] = (int8_t)weight;
                else
                    ((int16_t *)word)[line % length] = (int16_t)weight;
            }
}

static ptq_status lay_out_weights(ptq_code_depthwise_plan *plan, ptq_arena *arena, ptq_error *err)
{
    ptq_code_matrix *matrix = &plan->matrix;
    const ptq_code_kernel *kernel = matrix->kernel;
    ptq_panel *panel;
    int32_t *bias;

    matrix->panel_count = ptq_divide_up(matrix->columns, kernel->columns);
    PTQ_NEW(panel, arena, matrix->panel_count, err);
    PTQ_NEW(bias, arena, matrix->columns + PTQ_SPARE_COLUMNS, err);
    matrix->panels = panel;
    matrix->bias = bias;
    for (size_t first = 0; first < matrix->columns; first += kernel->columns, panel++) {
        const size_t columns = PTQ_MIN(kernel->columns, matrix->columns - first);
        const size_t step_bytes = ptq_code_step_bytes(kernel, columns);
        uint8_t *weights;

        PTQ_NEW(weights, arena, matrix->step_count * step_bytes, err);
        *panel = (ptq_panel){first, columns, first * PTQ_STEP_BYTES, .weights = weights};
        for (size_t c = 0; c < columns; c++) {
            const size_t channel = (first + c) % plan->packed->channels;

            bias[first + c] = plan->packed->bias[channel];
            lay_out_column(plan, channel, weights + c * PTQ_STEP_BYTES, step_bytes);
        }
    }
    return PTQ_OK;
}

static void arrange_slots(ptq_code_depthwise_plan *plan, size_t all_lines, size_t slot_words)
{
    const ptq_window_axis *y = &plan->window.axes[PTQ_HEIGHT];
    const size_t length = ptq_word_length(plan->matrix.kernel->word);
    const size_t room = BAND_BYTES / PTQ_STEP_BYTES / PTQ_MAX(slot_words, 1);

    plan->shares_groups = plan->window.rank == 2 && plan->groups > 1 && y->dilation == 1 &&
                          length % (size_t)y->stride == 0;
    plan->line_slots = plan->shares_groups ? 1 : plan->groups;
    plan->group_slots = plan->shares_groups ? length / (size_t)y->stride : 1;
    plan->band_lines = plan->shares_groups
                           ? PTQ_MIN((size_t)y->out, PTQ_MAX(room, FEWEST_SHARING_LINES))
                           : PTQ_MIN(all_lines, PTQ_MAX(room / plan->groups, 1));
    plan->band_slots =
        (plan->band_lines - 1) * plan->line_slots + (plan->groups - 1) * plan->group_slots + 1;
}

/* The band is [slot][padded pixel][channel]. */
static ptq_status plan_band(ptq_call *call, ptq_code_depthwise_plan *plan, ptq_error *err)
{
    const ptq_window_axis *x = &plan->window.axes[PTQ_WIDTH];
    const size_t channels = plan->packed->channels, pixel = channels * PTQ_STEP_BYTES;
    const size_t per_line = (size_t)x->out / plan->span;
    const size_t lines = ptq_tensor_count(call->out) / channels / (size_t)x->out;
    const int64_t width = x->before + x->in + x->after;
    ptq_shape band = {3, {1, width, (int64_t)channels}};

    arrange_slots(plan, lines, ptq_shape_valid(&band) ? ptq_shape_count(&band) : SIZE_MAX);
    band.dims[0] = (int64_t)plan->band_slots;
    PTQ_TRY(ptq_reserve_scratch(call, band, PTQ_STEP_BYTES, &plan->band_at, err));
    call->scratch_bytes += PTQ_ALIGNMENT; /* the last vector of a row may be part-filled */
    plan->line_words = (size_t)width * channels;
    PTQ_TRY(ptq_reserve_scratch(call, (ptq_shape){2, {x->in, (int64_t)channels}}, 1, &plan->pad_at,
                                err));
    if (plan->finish.scaler)
        PTQ_TRY(ptq_reserve_scratch(
            call,
            (ptq_shape){3, {(int64_t)plan->band_lines, (int64_t)per_line, PTQ_MOST_CODE_COLUMNS}},
            sizeof(int32_t), &plan->sums_at, err));

    const size_t group_bytes = plan->line_words * PTQ_STEP_BYTES, across = (size_t)x->kernel;
    PTQ_NEW(plan->rows, call->arena, plan->band_lines * per_line, err);
    PTQ_NEW(plan->steps, call->arena, plan->matrix.step_count, err);
    for (size_t row = 0; row < plan->band_lines * per_line; row++)
        plan->rows[row] = (ptrdiff_t)(row / per_line * plan->line_slots * group_bytes +
                                      row % per_line * plan->span * (size_t)x->stride * pixel);
    for (size_t step = 0; step < plan->matrix.step_count; step++)
        plan->steps[step] =
            (ptrdiff_t)(step / across % plan->groups * plan->group_slots * group_bytes +
                        step % across * (size_t)x->dilation * pixel);
    return PTQ_OK;
}

ptq_status ptq_code_depthwise_prepare(ptq_call *call, const ptq_code_depthwise *packed,
                                      const ptq_window *window, ptq_code_depthwise_plan **plan,
                                      ptq_error *err)
{
    const ptq_code_kernel *kernel = &call->kernels->integer.depthwise;
    const ptq_window_axis *x = &window->axes[PTQ_WIDTH];
    ptq_code_depthwise_plan *made;

    PTQ_NEW(made, call->arena, 1, err);
    *plan = made;
    made->packed = packed;
    made->window = *window;
    made->span = best_span(kernel, x, packed->channels);
    made->filter_lines = packed->taps / (size_t)x->kernel;
    made->groups = ptq_divide_up(made->filter_lines, ptq_word_length(kernel->word));
    made->matrix = (ptq_code_matrix){
        .kernel = kernel,
        .step_count = packed->shares * made->groups * (size_t)x->kernel,
        .columns = made->span * packed->channels,
    };
    PTQ_TRY(lay_out_weights(made, call->arena, err));
    PTQ_TRY(ptq_finish_create(call, packed->channels, made->matrix.columns, call->arena,
                              &made->finish, err));
    return plan_band(call, made, err);
}

/* Only the pads need it, and they keep their places from band to band. */
static void fill_pads(const ptq_code_depthwise_plan *plan, uint32_t *band, uint8_t *pad_line)
{
    const ptq_code_depthwise *packed = plan->packed;
    const ptq_window_axis *x = &plan->window.axes[PTQ_WIDTH];
    const size_t start = (size_t)x->before * packed->channels;
    const size_t end = start + (size_t)x->in * packed->channels, words = plan->line_words;
    const uint32_t zeros =
        packed->input_zero * (plan->matrix.kernel->word == PTQ_INT16_WORD ? 0x10001U : 0x1010101U);

    memset(pad_line, packed->input_zero, end - start);
    for (size_t left = plan->band_slots; left; left--, band += words) {
        for (size_t i = 0; i < start; i++)
            band[i] = zeros;
        for (size_t i = end; i < words; i++)
            band[i] = zeros;
    }
}

typedef struct line_place {
    int64_t image, z, y;
} line_place;

static void interleave_group(const ptq_call *call, const ptq_code_depthwise *packed,
                             const uint8_t *const *lines, size_t count, uint32_t *to)
{
    call->kernels->integer.interleave(to, lines, count);
    for (size_t i = packed->multiplier > 1 ? count : 0; i-- > 0;)
        for (size_t copy = packed->multiplier; copy-- > 0;)
            to[i * packed->multiplier + copy] = to[i];
}

/* Fills the groups for one line of output, or only its first where they are shared. */
static void interleave_lines(const ptq_call *call, const ptq_code_depthwise_plan *plan,
                             line_place at, uint32_t *to)
{
    const ptq_window_axis *z = plan->window.axes, *y = z + PTQ_HEIGHT, *x = z + PTQ_WIDTH;
    const ptq_tensor *input = call->in[PTQ_LAYER_INPUT];
    const size_t count = (size_t)(x->in * input->shape.dims[1]);
    const size_t length = ptq_word_length(plan->matrix.kernel->word);
    const uint8_t *pad_line = (const uint8_t *)call->scratch + plan->pad_at;
    const uint8_t *lines[LONGEST_WORD] = {pad_line, pad_line, pad_line, pad_line};
    size_t taken = 0, left = plan->filter_lines;

    to += (size_t)x->before * plan->packed->channels;
    for (int64_t kz = 0; kz < z->kernel; kz++)
        for (int64_t ky = 0; ky < y->kernel; ky++) {
            const int64_t in_z = at.z * z->stride - z->before + kz * z->dilation;
            const int64_t in_y = at.y * y->stride - y->before + ky * y->dilation;

            lines[taken++] = in_z < 0 || in_z >= z->in || in_y < 0 || in_y >= y->in
                                 ? pad_line
                                 : (const uint8_t *)input->data +
                                       (size_t)((at.image * z->in + in_z) * y->in + in_y) * count;
            /* The rest of a short last group meets weights of zero. */
            if (--left && taken < length)
                continue;
            interleave_group(call, plan->packed, lines, count, to);
            if (plan->shares_groups)
                return;
            to += plan->line_words;
            taken = 0;
        }
}

static void advance(line_place *at, const ptq_window_axis *axes)
{
    if (++at->y == axes[PTQ_HEIGHT].out)
        at->y = 0, at->z++;
    if (at->z == axes[PTQ_DEPTH].out)
        at->z = 0, at->image++;
}

/* Gives how many lines of output the band serves. One with shared groups ends with its image. */
static size_t fill_band(const ptq_call *call, const ptq_code_depthwise_plan *plan, line_place *at,
                        uint32_t *band)
{
    const line_place first = *at;
    const int64_t end = plan->shares_groups ? at->image + 1 : call->out->shape.dims[0];
    const size_t trailing = plan->shares_groups ? plan->band_slots - plan->band_lines : 0;
    size_t lines = 0;

    for (; lines < plan->band_lines && at->image < end; lines++) {
        interleave_lines(call, plan, *at, band + lines * plan->line_slots * plan->line_words);
        advance(at, plan->window.axes);
    }
    for (size_t slot = lines; slot < lines + trailing; slot++)
        interleave_lines(call, plan, (line_place){first.image, 0, first.y + (int64_t)slot},
                         band + slot * plan->line_words);
    return lines;
}

void ptq_code_depthwise_run(const ptq_call *call, const ptq_code_depthwise_plan *plan)
{
    const size_t per_line = (size_t)plan->window.axes[PTQ_WIDTH].out / plan->span;
    uint8_t *scratch = call->scratch, *out = call->out->data;
    uint32_t *band = (uint32_t *)(scratch + plan->band_at);
    ptq_code_block block = {.input = (uint8_t *)band, .rows = plan->rows, .steps = plan->steps};
    line_place at = {0};

    fill_pads(plan, band, scratch + plan->pad_at);
    while (at.image < call->out->shape.dims[0]) {
        block.row_count = fill_band(call, plan, &at, band) * per_line;
        ptq_code_multiply_rows(&plan->matrix, &plan->finish, &block, out,
                               (int32_t *)(scratch + plan->sums_at));
        out += block.row_count * plan->matrix.columns * plan->finish.out_size;
    }
}
