/* Choosing the factors of equalization, by the error that the statistics predict. */
#include "config/tuning.h"
#include "exec/tasks.h"
#include "methods/cle/equalize.h"

#include <math.h>

/* The ways to scale a set of ties: rising exponents from 0, which favour the activations, and then
 * two sizes of the factors that favour the weights. */
enum { EXPONENTS = 5, CHOICES = EXPONENTS + 2 };

typedef struct tie_facts {
    float share;       /* of its tensor's range that the widest of its channels may take */
    double pull, push; /* how much weight noise scaling it up removes, and adds */
    size_t set; /* another tie that shares a tensor with it, or itself at the head of the set */

    /* At the head. */
    bool costs_a_node;
    double balance_logs, balanced;
    double errors[CHOICES]; /* noise over signal */
} tie_facts;

/* For each input channel of a layer; `peaks` for each row too. */
typedef struct columns {
    float *peaks, *squares, *variances;
    double signal;
} columns;

static tie_facts *set_of(tie_facts *facts, size_t tie)
{
    while (facts[tie].set != tie)
        tie = facts[tie].set = facts[facts[tie].set].set;
    return &facts[tie];
}

static float reach(const ptq_channel_stats *channel)
{
    return fmaxf(channel->halves[0], channel->halves[1]);
}

/* Channels that fire for few inputs, as a classifier's last ones do, will go much further on new
 * inputs, and keep room for that. */
static void note_tensor(tie_facts *facts, const size_t *ties, const ptq_tensor_stats *stats)
{
    const float room = powf(ptq_tensor_doubt(stats) / 1.13F, 6);
    float widest = 1e-30F;
    tie_facts *head = NULL;

    for (size_t c = 0; c < stats->channel_count; c++)
        widest = fmaxf(widest, reach(&stats->channels[c]));
    for (size_t c = 0; c < stats->channel_count; c++) {
        const ptq_channel_stats *channel = &stats->channels[c];
        const float share = fmaxf(reach(channel) / widest, 1.0F / 32) *
                            fmaxf(fmaxf(room, 1), ptq_channel_doubt(channel) / 1.5F);

        if (ties[c] == PTQ_PINNED)
            continue;
        facts[ties[c]].share = fmaxf(facts[ties[c]].share, fminf(share, 1));
        head = head ? head : set_of(facts, ties[c]);
        set_of(facts, ties[c])->set = head->set;
    }
}

static double balance_log(const tie_facts *tie)
{
    return log(tie->pull / tie->push) / 4;
}

/* No factor lifts a channel over the widest, so no range grows and no Relu6 bites anew. Each
 * tie has to point straight at its head. */
static float factor_for(const tie_facts *facts, size_t tie, size_t choice)
{
    const tie_facts *own = &facts[tie], *set = &facts[own->set];

    if (tie == PTQ_PINNED || own->share == 0)
        return 1;
    if (choice < EXPONENTS)
        return powf(own->share, -ptq_strongest_equalization * (float)choice / (EXPONENTS - 1));
    if (!(own->pull > 0))
        return 1;

    const double balance = exp(balance_log(own) - set->balance_logs / set->balanced);
    return (float)fmin(fmax(balance * (choice == EXPONENTS ? 1.4 : 2.5), 1), 1 / own->share);
}

static ptq_status read_columns(const ptq_layer *layer, const ptq_tensor_stats *stats,
                               ptq_arena *arena, columns *c, ptq_error *err)
{
    const size_t width = layer->group_inputs;
    float *rows;

    PTQ_TRY(ptq_layer_read_rows(layer, arena, &rows, err));
    PTQ_NEW(c->peaks, arena, layer->rows * width, err);
    PTQ_NEW(c->squares, arena, stats->channel_count, err);
    PTQ_NEW(c->variances, arena, stats->channel_count, err);
    for (size_t row = 0; row < layer->rows; row++)
        for (size_t tap = 0; tap < layer->taps; tap++, rows += width)
            for (size_t i = 0, first = row / layer->group_outputs * width; i < width; i++) {
                c->peaks[row * width + i] = PTQ_MAX(c->peaks[row * width + i], fabsf(rows[i]));
                c->squares[first + i] += rows[i] * rows[i];
            }
    c->signal = 1e-30;
    for (size_t i = 0; i < stats->channel_count; i++) {
        c->variances[i] = (float)ptq_channel_variance(stats, i);
        c->signal += c->squares[i] * c->variances[i];
    }
    return PTQ_OK;
}

/* A layer's noise over its signal, with its input channels scaled by `factors`. */
static double predict_error(const ptq_layer *layer, const columns *c, const float *factors,
                            double range, ptq_layer_noise noise)
{
    const size_t width = layer->group_inputs;
    const float *peaks = c->peaks;
    double from_input = 0, from_weights = 0;

    for (size_t first = 0; first < layer->groups * width; first += width) {
        double energy = 0;

        for (size_t i = first; i < first + width; i++) {
            from_input += c->squares[i] / (factors[i] * factors[i]);
            energy += c->variances[i] * factors[i] * factors[i] * (double)layer->taps;
        }
        for (size_t row = 0; row < layer->group_outputs; row++, peaks += width) {
            float peak = 0;

            for (size_t i = 0; i < width; i++)
                peak = PTQ_MAX(peak, peaks[i] / factors[first + i]);
            from_weights += energy * peak * peak;
        }
    }
    return (from_input * range * range * noise.input + from_weights * noise.weights) / 12 /
           c->signal;
}

/* A layer whose input has a tie that is not pinned. */
typedef struct free_layer {
    ptq_layer layer;
    const size_t *ties;
    const ptq_tensor_stats *input;
    ptq_layer_noise noise;
    double *pulls, *pushes; /* for each input channel */
    double errors[CHOICES];
} free_layer;

typedef struct choosing {
    tie_facts *facts;
    PTQ_LIST(free_layer) layers;
} choosing;

static ptq_status list_free_layers(const ptq_equalizing *spec, ptq_arena *arena, choosing *c,
                                   ptq_error *err)
{
    PTQ_EACH_NODE (node, spec->fused) {
        free_layer own = {0};

        if (!ptq_layer_find(node, &own.layer) ||
            ptq_channels_are_pinned(spec->ties, spec->statistics, node->inputs.items[0]))
            continue;
        own.ties = spec->ties->of[node->inputs.items[0]->id];
        own.input = spec->statistics->of[node->inputs.items[0]->id];
        own.noise = spec->noise[own.layer.weights->id];
        PTQ_NEW(own.pulls, arena, own.input->channel_count, err);
        PTQ_NEW(own.pushes, arena, own.input->channel_count, err);
        PTQ_PUSH(c->layers, arena, err, own);
    }
    return PTQ_OK;
}

/* Weight noise goes with (sum of squares / factor²) * (sum of variances * factor²). */
static ptq_status weigh_layer(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const free_layer *own = &((const choosing *)context)->layers.items[index];
    const size_t count = own->input->channel_count;
    double squares = 1e-30, variances = 1e-30;
    columns c;

    if (own->layer.group_inputs == 1)
        return PTQ_OK;
    PTQ_TRY(read_columns(&own->layer, own->input, scratch, &c, err));
    for (size_t i = 0; i < count; i++) {
        squares += c.squares[i];
        variances += c.variances[i];
    }
    for (size_t i = 0; i < count; i++) {
        own->pulls[i] = c.squares[i] / squares + 1e-3 / (double)count;
        own->pushes[i] = c.variances[i] / variances + 1e-3 / (double)count;
    }
    return PTQ_OK;
}

static ptq_status add_balances(const choosing *c, size_t tie_count, ptq_pool *pool, ptq_error *err)
{
    tie_facts *facts = c->facts;

    PTQ_TRY(ptq_run_tasks(pool, c->layers.count, (ptq_tasks){weigh_layer, c}, err));
    for (size_t at = 0; at < c->layers.count; at++) {
        const free_layer *own = &c->layers.items[at];

        for (size_t i = 0; i < own->input->channel_count; i++) {
            facts[own->ties[i]].pull += own->pulls[i];
            facts[own->ties[i]].push += own->pushes[i];
        }
    }
    for (size_t tie = 0; tie < tie_count; tie++)
        if (facts[tie].pull > 0) {
            set_of(facts, tie)->balance_logs += balance_log(&facts[tie]);
            set_of(facts, tie)->balanced++;
        }
    return PTQ_OK;
}

static ptq_status try_choices(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const choosing *shared = context;
    free_layer *own = &shared->layers.items[index];
    const ptq_tensor_stats *stats = own->input;
    float *factors;
    columns c;

    PTQ_TRY(read_columns(&own->layer, stats, scratch, &c, err));
    PTQ_NEW(factors, scratch, stats->channel_count, err);
    for (size_t choice = 0; choice < CHOICES; choice++) {
        for (size_t i = 0; i < stats->channel_count; i++)
            factors[i] = factor_for(shared->facts, own->ties[i], choice);
        own->errors[choice] = predict_error(
            &own->layer, &c, factors, stats->histogram.max - stats->histogram.min, own->noise);
    }
    return PTQ_OK;
}

static ptq_status add_errors(const choosing *c, ptq_pool *pool, ptq_error *err)
{
    PTQ_TRY(ptq_run_tasks(pool, c->layers.count, (ptq_tasks){try_choices, c}, err));
    for (size_t at = 0; at < c->layers.count; at++) {
        const free_layer *own = &c->layers.items[at];
        size_t free_tie = PTQ_PINNED;

        for (size_t i = 0; i < own->input->channel_count; i++)
            free_tie = PTQ_MAX(free_tie, own->ties[i]);
        for (size_t choice = 0; choice < CHOICES; choice++)
            set_of(c->facts, free_tie)->errors[choice] += own->errors[choice];
    }
    return PTQ_OK;
}

/* Each later choice has to earn its place: the prediction knows nothing of clipping. */
static size_t best_choice(const tie_facts *set)
{
    size_t best = 0;

    for (size_t choice = 1; choice < CHOICES; choice++)
        if (set->errors[choice] < ptq_cle_error_share * set->errors[best])
            best = choice;
    if (set->costs_a_node && (set->errors[best] > ptq_cle_node_error_share * set->errors[0] ||
                              set->errors[0] < ptq_cle_least_noise))
        return 0;
    return best;
}

ptq_status ptq_equalize_choose(const ptq_equalizing *spec, ptq_pool *pool, ptq_arena *arena,
                               float **factors, ptq_error *err)
{
    const ptq_channel_ties *ties = spec->ties;
    tie_facts *facts;

    PTQ_NEW(facts, arena, ties->count, err);
    PTQ_NEW(*factors, arena, ties->count, err);
    for (size_t tie = 0; tie < ties->count; tie++)
        facts[tie].set = tie;
    for (size_t id = 0; id < ties->value_count; id++) {
        if (ties->of[id])
            note_tensor(facts, ties->of[id], spec->statistics->of[id]);
        if (ties->of[id] && spec->loose[id])
            set_of(facts, ties->of[id][0])->costs_a_node = true;
    }

    for (size_t tie = 0; tie < ties->count; tie++)
        facts[tie].set = set_of(facts, tie)->set;

    choosing c = {.facts = facts};
    PTQ_TRY(list_free_layers(spec, arena, &c, err));
    PTQ_TRY(add_balances(&c, ties->count, pool, err));
    PTQ_TRY(add_errors(&c, pool, err));
    for (size_t tie = 0; tie < ties->count; tie++)
        (*factors)[tie] = factor_for(facts, tie, best_choice(set_of(facts, tie)));
    return PTQ_OK;
}
