/* Sampling a layer's inputs from a pass, as rows for the solver. */
#include "methods/sequential/sequential.h"

#include "base/hash.h"
#include "config/tuning.h"
#include "exec/tasks.h"
#include "formats/decoder/decoder.h"
#include "gradient/tensors.h"
#include "methods/sequential/residual_target.h"
#include "ops/window.h"
#include "plan/layer_problem.h"

#include <cblas.h>
#include <string.h>

/* A sample's input seen as [batch, channels, depth, height, width], under the layer's window. */
typedef struct geometry {
    ptq_window window;
    size_t positions; /* of the output, over the whole batch */
    size_t *tokens;   /* where some are padding: the real ones, which `positions` then counts */
} geometry;

typedef struct gathering {
    const ptq_layer_pass *pass;
    const ptq_layer *layer;
    size_t index;
    bool transposed;
    bool splits_groups;
    bool gives_keys;           /* and values, in a decoder */
    geometry *geometries;      /* for each sample */
    size_t *first_rows;        /* for each sample, and one more */
    ptq_model_copy first_copy; /* of those whose inputs are taken */
    float *rows[PTQ_COPIES];
    ptq_residual residual;
    float *targets;                         /* where it has residual targets */
    const ptq_token_weights *token_weights; /* for each sample; may be NULL */
    float *roots;                           /* of those, for each row */
} gathering;

static ptq_status read_geometry(const ptq_layer *layer, const ptq_shape *input, geometry *g,
                                ptq_error *err)
{
    for (size_t i = 0; i < PTQ_WINDOW_AXES; i++)
        g->window.axes[i] =
            (ptq_window_axis){.in = 1, .out = 1, .kernel = 1, .stride = 1, .dilation = 1};
    g->positions = ptq_shape_span(input, 0, layer->convolves ? 1 : input->rank - 1);
    if (layer->convolves)
        PTQ_TRY(ptq_layer_window(layer, input, &g->window, err));
    for (size_t i = 0; i < PTQ_WINDOW_AXES; i++)
        g->positions *= (size_t)g->window.axes[i].out;
    return PTQ_OK;
}

static ptq_status skip_padding(const ptq_layer_pass *pass, size_t sample, const ptq_shape *shape,
                               ptq_arena *arena, geometry *g, ptq_error *err)
{
    const size_t input_count = pass->plan->graph->inputs.count, all = g->positions;
    ptq_tensor *inputs;

    PTQ_NEW(inputs, arena, input_count, err);
    for (size_t i = 0; i < input_count; i++)
        PTQ_TRY(ptq_activations_get(pass->inputs[i], sample, arena, &inputs[i], err));

    const ptq_row_mask mask = ptq_padding_rows(&pass->padding, inputs, shape);
    PTQ_NEW(g->tokens, arena, all, err);
    g->positions = 0;
    for (size_t row = 0; row < all; row++)
        if (ptq_row_is_real(mask, row))
            g->tokens[g->positions++] = row;
    return PTQ_OK;
}

/* In the order batch, channel, depth, height, width. */
static ptq_strides input_strides(const ptq_layer *layer, const ptq_tensor *input)
{
    const ptq_strides own = ptq_tensor_strides(input);
    const int rank = input->shape.rank, first_spatial = layer->node->channels_last ? 1 : 2;
    ptq_strides strides = {{own.of[0], own.of[first_spatial == 1 ? rank - 1 : 1]}};

    if (!layer->convolves)
        return (ptq_strides){{(int64_t)(layer->groups * layer->columns), 1}};
    for (int i = 0; i < rank - 2; i++)
        strides.of[2 + PTQ_WINDOW_AXES - (rank - 2) + i] = own.of[first_spatial + i];
    return strides;
}

/* Where a tap of an output reads the input along one axis; -1 for the padding. */
static int64_t tap_source(const ptq_window_axis *axis, bool transposed, int64_t out, int64_t tap)
{
    const int64_t reach = tap * axis->dilation - axis->before;

    if (transposed && (out - reach) % axis->stride)
        return -1;
    const int64_t in = transposed ? (out - reach) / axis->stride : out * axis->stride + reach;
    return in >= 0 && in < axis->in ? in : -1;
}

/* One from each of `count` equal parts. */
static void pick_positions(const geometry *g, size_t sample, size_t count, size_t *positions)
{
    for (size_t i = 0; i < count; i++) {
        const size_t first = i * g->positions / count, end = (i + 1) * g->positions / count;
        const size_t picked = first + ptq_hash_pair(sample, i) % (end - first);

        positions[i] = g->tokens ? g->tokens[picked] : picked;
    }
}

/* Where each tap of the window reads at one position of the output; -1 for the padding. */
static void find_taps(const gathering *g, const ptq_window *window, const ptq_strides *strides,
                      int64_t position, int64_t *offsets)
{
    const ptq_window_axis *axes = window->axes;
    const int64_t *steps = strides->of + 2;
    int64_t out[PTQ_WINDOW_AXES];

    for (int i = PTQ_WINDOW_AXES; i-- > 0; position /= axes[i].out)
        out[i] = position % axes[i].out;
    for (int64_t d = 0; d < axes[0].kernel; d++)
        for (int64_t h = 0; h < axes[1].kernel; h++)
            for (int64_t w = 0; w < axes[2].kernel; w++) {
                const int64_t z = tap_source(&axes[0], g->transposed, out[0], d);
                const int64_t y = tap_source(&axes[1], g->transposed, out[1], h);
                const int64_t x = tap_source(&axes[2], g->transposed, out[2], w);
                const int64_t offset = z * steps[0] + y * steps[1] + x * steps[2];

                *offsets++ = z >= 0 && y >= 0 && x >= 0 ? position * strides->of[0] + offset : -1;
            }
}

static void copy_taps(float *restrict to, const float *restrict from, const int64_t *offsets,
                      size_t count, size_t width, int64_t step)
{
    for (size_t tap = 0; tap < count; tap++, to += width)
        if (offsets[tap] < 0)
            memset(to, 0, width * sizeof *to);
        else if (step == 1)
            for (size_t i = 0; i < width; i++)
                to[i] = ptq_finite_or_zero(from[offsets[tap] + (int64_t)i]);
        else
            for (size_t i = 0; i < width; i++)
                to[i] = ptq_finite_or_zero(from[offsets[tap] + (int64_t)i * step]);
}

/* Fills `patches` with the channels of all the groups, for each tap at each of the positions. */
static ptq_status copy_patches(const gathering *g, size_t sample, ptq_model_copy copy,
                               const size_t *positions, float *patches, ptq_arena *scratch,
                               ptq_error *err)
{
    const ptq_layer *layer = g->layer;
    const size_t count = g->first_rows[sample + 1] - g->first_rows[sample];
    ptq_tensor input;
    int64_t *offsets;

    PTQ_TRY(ptq_layer_pass_input(g->pass, g->index, copy, sample, scratch, &input, err));
    PTQ_TRY(ptq_tensor_load(&input, PTQ_F32, scratch, &input, err));
    if (!layer->convolves)
        PTQ_TRY(ptq_change_layout(&input, PTQ_PLAIN, scratch, err));

    const ptq_strides strides = input_strides(layer, &input);
    PTQ_RESERVE(offsets, scratch, count * layer->taps, err);
    for (size_t row = 0; row < count; row++)
        find_taps(g, &g->geometries[sample].window, &strides, (int64_t)positions[row],
                  offsets + row * layer->taps);
    copy_taps(patches, input.data, offsets, count * layer->taps,
              layer->groups * layer->group_inputs, strides.of[1]);
    return PTQ_OK;
}

/* Deals a sample's patches out to the groups' matrices. */
static void split_groups(const gathering *g, size_t sample, const float *patches, float *rows)
{
    const ptq_layer *layer = g->layer;
    const size_t first = g->first_rows[sample], count = g->first_rows[sample + 1] - first;
    const int64_t groups = (int64_t)layer->groups, width = (int64_t)layer->group_inputs;
    const size_t group_size = g->first_rows[g->pass->store.samples] * layer->columns;

    ptq_copy_strided(rows + first * layer->columns, &(ptq_strides){{(int64_t)group_size, width, 1}},
                     patches, &(ptq_strides){{width, groups * width, 1}},
                     &(ptq_shape){3, {groups, (int64_t)(count * layer->taps), width}},
                     sizeof *rows);
}

static bool takes_drift(const gathering *g)
{
    return g->pass->copies - g->first_copy == PTQ_COPIES;
}

static ptq_status gather_sample(const void *context, size_t sample, ptq_arena *scratch,
                                ptq_error *err)
{
    const gathering *g = context;
    const ptq_layer *layer = g->layer;
    const size_t first = g->first_rows[sample], end = g->first_rows[sample + 1];
    const size_t width = layer->groups * layer->columns, size = (end - first) * width;
    float *patches[PTQ_COPIES] = {0};
    size_t *positions;

    if (first == end)
        return PTQ_OK;
    PTQ_NEW(positions, scratch, end - first, err);
    pick_positions(&g->geometries[sample], sample, end - first, positions);
    if (g->gives_keys)
        positions[0] = 0;
    for (ptq_model_copy copy = g->first_copy; copy < g->pass->copies; copy++) {
        patches[copy] = g->rows[copy] + first * width;
        if (g->splits_groups)
            PTQ_RESERVE(patches[copy], scratch, size, err);
        PTQ_TRY(copy_patches(g, sample, copy, positions, patches[copy], scratch, err));
    }
    if (takes_drift(g))
        g->pass->engine->kernels.vector.binary(patches[PTQ_FLOAT_COPY], patches[PTQ_FLOAT_COPY],
                                               patches[PTQ_FAKE_QUANT_COPY], size, PTQ_BINARY_SUB,
                                               PTQ_UNBOUNDED);
    for (size_t row = first; g->roots && row < end; row++) {
        g->roots[row] = ptq_token_root(&g->token_weights[sample], positions[row - first]);
        for (ptq_model_copy copy = g->first_copy; !g->targets && copy < g->pass->copies; copy++)
            cblas_sscal((int)width, g->roots[row], patches[copy] + (row - first) * width, 1);
    }
    for (ptq_model_copy copy = g->first_copy; g->splits_groups && copy < g->pass->copies; copy++)
        split_groups(g, sample, patches[copy], g->rows[copy]);
    if (!g->targets)
        return PTQ_OK;

    const ptq_residual_rows rows = {sample,
                                    end - first,
                                    positions,
                                    g->rows[PTQ_FAKE_QUANT_COPY] + first * layer->columns,
                                    g->targets + first * layer->rows,
                                    g->roots ? g->roots + first : NULL};
    return ptq_residual_targets(&g->residual, &rows, scratch, err);
}

/* Every token attends to the first, an attention sink whose inputs are much the same in each
 * sample. Only what they have in common gains weight, which costs the fit one direction. */
static void weigh_sinks(const gathering *g, float *rows)
{
    const size_t width = g->layer->columns, samples = g->pass->split->fitted;
    const size_t *first = g->first_rows;
    const float gain = sqrtf(ptq_sink_share * (float)first[samples] / (float)samples);

    for (size_t i = 0; i < width; i++) {
        float mean = 0;

        for (size_t sample = 0; sample < samples; sample++)
            mean += first[sample + 1] > first[sample]
                        ? rows[first[sample] * width + i] / (float)samples
                        : 0;
        for (size_t sample = 0; sample < samples; sample++)
            if (first[sample + 1] > first[sample])
                rows[first[sample] * width + i] += gain * mean;
    }
}

/* A large transformer's matrices keep their rows and one Hessian. DistilBERT would lose 0.7 dB. */
static bool is_fitted_lightly(const ptq_layer *layer, ptq_fitting fitting)
{
    return fitting.breadth == PTQ_SEARCH_LIGHT && (layer->convolves || fitting.refits);
}

static size_t light_rows_wanted(const ptq_layer *layer, bool refits)
{
    const size_t least = layer->groups > 1 ? PTQ_LIGHT_ROWS / 2 : PTQ_LIGHT_ROWS;
    const size_t most_values = refits ? PTQ_LIGHT_REFIT_VALUES : PTQ_LIGHT_VALUES;
    const size_t wanted = PTQ_MAX(PTQ_LIGHT_ROWS_FOR_EACH_INPUT * layer->columns, least);
    const size_t enough =
        PTQ_MAX(PTQ_ENOUGH_ROWS_FOR_EACH_INPUT * layer->columns, (size_t)PTQ_FEWEST_LIGHT_ROWS);

    return PTQ_MIN(wanted, PTQ_MAX(most_values / (layer->groups * layer->columns), enough));
}

/* Many rows for each input, within a fixed size or twice the weights. Without a refit, a wide
 * filter gains little from its last rows, and its Hessian is the largest cost in the job. */
size_t ptq_rows_wanted(const ptq_layer *layer, ptq_fitting fitting)
{
    const bool thorough = fitting.breadth == PTQ_SEARCH_THOROUGH;
    const size_t millions = thorough ? 64 : layer->convolves && !fitting.refits ? 14 : 24;
    const size_t most_values = PTQ_MAX(millions << 20, 2 * layer->rows * layer->columns);
    const size_t wanted =
        is_fitted_lightly(layer, fitting)
            ? light_rows_wanted(layer, fitting.refits)
            : PTQ_MIN(PTQ_MAX(layer->columns * 32, 4096), 12288) * (thorough ? 4 : 1);
    const size_t least = fitting.decoder ? 3 * layer->columns : 0; /* however wide it is */

    return PTQ_MAX(PTQ_MIN(wanted, most_values / (layer->groups * layer->columns)), least);
}

/* A Hessian's cost grows with the square of its width, and 8-bit weights gain nearly as much from
 * its parts. Each pair of neighbouring channels stays together, since a limit may tie their codes.
 */
static size_t count_parts(const ptq_layer *layer, ptq_fitting fitting)
{
    const size_t widest = PTQ_WIDEST_LIGHT_HESSIAN / (fitting.refits ? 2 : 1);
    const size_t fewest = ptq_divide_up(layer->columns, widest);

    if (!is_fitted_lightly(layer, fitting) || layer->groups > 1)
        return 1;
    for (size_t parts = fewest; fewest > 1 && parts <= 2 * fewest; parts++)
        if (layer->group_inputs % (2 * parts) == 0)
            return parts;
    return 1;
}

/* Each part is gathered as a group is. */
static ptq_layer in_parts(ptq_layer layer, size_t parts)
{
    layer.groups *= parts;
    layer.group_inputs /= parts;
    layer.columns /= parts;
    return layer;
}

static ptq_status share_out_rows(gathering *g, const ptq_layer *layer, ptq_fitting fitting,
                                 ptq_arena *arena, ptq_error *err)
{
    const ptq_layer_pass *pass = g->pass;
    const ptq_layer usual = in_parts(*layer, count_parts(layer, fitting));
    const size_t id = layer->node->inputs.items[0]->id;
    const size_t samples = pass->store.samples;
    size_t present = 1, present_held = 0; /* the first is in any share */

    for (size_t sample = 1; sample < samples; sample++)
        if (ptq_layer_pass_has_sample(pass, sample)) {
            present++;
            present_held += sample >= pass->split->fitted;
        }

    size_t quota = ptq_divide_up(ptq_rows_wanted(&usual, fitting), present);
    PTQ_NEW(g->geometries, arena, samples, err);
    PTQ_NEW(g->first_rows, arena, samples + 1, err);
    for (size_t sample = 0; sample < samples; sample++) {
        const ptq_shape *shape =
            ptq_activations_shape(pass->activations[PTQ_FLOAT_COPY][id], sample);

        g->first_rows[sample + 1] = g->first_rows[sample];
        if (!ptq_layer_pass_has_sample(pass, sample))
            continue;
        if (sample == pass->split->fitted && fitting.breadth <= PTQ_SEARCH_LIGHT)
            quota = PTQ_MIN(quota, ptq_divide_up(PTQ_BRIEF_HELD_ROWS, PTQ_MAX(present_held, 1)));
        PTQ_TRY(read_geometry(layer, shape, &g->geometries[sample], err));
        if (pass->padding.count && !layer->convolves)
            PTQ_TRY(skip_padding(pass, sample, shape, arena, &g->geometries[sample], err));
        /* Where rounding has changed a shape that depends on the data, the rows do not pair up. */
        if (!ptq_shape_equal(
                shape, ptq_activations_shape(pass->activations[pass->copies - 1][id], sample)))
            g->geometries[sample].positions = 0;
        g->first_rows[sample + 1] += PTQ_MIN(quota, g->geometries[sample].positions);
    }
    return PTQ_OK;
}

/* Takes the same share from each sample. */
static void thin_rows(const gathering *g, size_t most)
{
    const size_t samples = g->pass->store.samples, all = g->first_rows[samples];

    for (size_t sample = 0; all > most && sample <= samples; sample++)
        g->first_rows[sample] = g->first_rows[sample] * most / all;
}

ptq_status ptq_layer_sizes(const ptq_layer_pass *pass, const ptq_readers *layers,
                           ptq_fitting fitting, ptq_arena *scratch, ptq_gptq_sizes *sizes,
                           ptq_error *err)
{
    const ptq_layer *first = layers->items;
    gathering g = {.pass = pass};

    PTQ_TRY(share_out_rows(&g, first, fitting, scratch, err));
    *sizes = (ptq_gptq_sizes){
        g.first_rows[pass->store.samples],
        count_parts(first, fitting),
        first->groups,
        first->columns,
        first->taps,
        .breadth = fitting.breadth,
        .refits = fitting.refits,
        .has_targets = fitting.decoder && ptq_ends_residual_branch(pass, first),
        .rounds_columns = fitting.breadth != PTQ_SEARCH_USUAL,
        .grid_count = layers->count,
    };
    for (size_t i = 0; i < layers->count; i++) {
        sizes->grids[i] = ptq_layer_storage(pass->plan, &first[i]).grid;
        sizes->outputs += first[i].group_outputs;
    }
    sizes->many_outputs = fitting.decoder || sizes->outputs > first->columns;
    if (ptq_plan_of(pass->plan, first->node)->mode == PTQ_TABLE) /* it goes in bands */
        sizes->outputs = PTQ_MIN(sizes->outputs, 4 * first->columns);
    return PTQ_OK;
}

ptq_status ptq_gather_layer_inputs(ptq_layer_pass *pass, size_t index, const ptq_layer *layer,
                                   ptq_fitting fitting, ptq_arena *arena,
                                   ptq_layer_inputs *layer_inputs, ptq_error *err)
{
    const size_t limit = ptq_plan_memory(pass->plan).layer;
    const size_t row_bytes = pass->copies * layer->groups * layer->columns * sizeof(float);
    const ptq_gptq_form form = {limit / PTQ_SHARE_OF_COPIED_ROWS / row_bytes, 1,
                                !ptq_hessian_fits(layer->columns, limit)};

    return ptq_gather_in_form(pass, index, layer, fitting, form, arena, layer_inputs, err);
}

ptq_status ptq_gather_in_form(ptq_layer_pass *pass, size_t index, const ptq_layer *layer,
                              ptq_fitting fitting, ptq_gptq_form form, ptq_arena *arena,
                              ptq_layer_inputs *layer_inputs, ptq_error *err)
{
    enum { MOST_DEPTHWISE_TAPS = 64 }; /* with more, a matrix product for each group is quicker */
    const ptq_layer grouped = in_parts(*layer, form.parts);
    const bool is_depthwise = layer->groups > 1 && layer->group_inputs == 1 &&
                              layer->group_outputs == 1 && layer->taps <= MOST_DEPTHWISE_TAPS &&
                              !form.low_rank;
    gathering g = {pass,
                   &grouped,
                   index,
                   .transposed = ptq_layer_use(layer->node) == PTQ_AS_TRANSPOSED_FILTER,
                   .splits_groups = grouped.groups > 1 && !is_depthwise,
                   .gives_keys =
                       fitting.decoder && ptq_module_feeds_attention(layer->node->source)};

    PTQ_TRY(share_out_rows(&g, layer, fitting, arena, err));
    thin_rows(&g, form.rows);

    const size_t rows = g.first_rows[pass->store.samples],
                 fitted = g.first_rows[pass->split->fitted];
    if (fitting.decoder && form.parts == 1) /* a part gives only some of the sum */
        PTQ_TRY(ptq_residual_find(pass, layer, arena, &g.residual, err));
    if (g.residual.sums)
        PTQ_NEW(g.targets, arena, rows * layer->rows, err);
    if (pass->token_weights && !layer->convolves)
        g.token_weights = pass->token_weights[layer->node->inputs.items[0]->id];
    if (g.token_weights)
        PTQ_NEW(g.roots, arena, rows, err);
    if (g.targets)
        g.first_copy = pass->copies - 1;
    for (ptq_model_copy copy = g.first_copy; copy < pass->copies; copy++)
        PTQ_RESERVE(g.rows[copy], arena, rows * layer->groups * layer->columns, err);
    PTQ_TRY(ptq_run_tasks(pass->engine->pool, pass->store.samples, (ptq_tasks){gather_sample, &g},
                          err));
    for (ptq_model_copy copy = g.first_copy; g.gives_keys && !g.roots && copy < pass->copies;
         copy++)
        for (size_t part = 0; part < form.parts; part++)
            weigh_sinks(&g, g.rows[copy] + part * rows * grouped.columns);
    *layer_inputs = (ptq_layer_inputs){
        .fitted = fitted,
        .held = rows - fitted,
        .parts = form.parts,
        .part_channels = grouped.group_inputs,
        .is_depthwise = is_depthwise,
        .low_rank = form.low_rank,
        .inputs = g.rows[pass->copies - 1],
        .drift = takes_drift(&g) ? g.rows[PTQ_FLOAT_COPY] : NULL,
        .targets = g.targets,
        .roots = g.roots,
        .has_outliers = fitting.decoder || g.roots,
        .has_shortcut = !fitting.decoder && ptq_layer_pass_has_shortcut(pass),
    };
    return PTQ_OK;
}
