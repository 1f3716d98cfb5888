/* Each token is drawn from the model's own distribution, by a hash of its sample and position.
 * Plain text starts from a random token, as in LLM-QAT. A chat starts with the user's marker alone,
 * so that the model asks the questions too, as in Magpie. */
#include "generate/generate.h"

#include "base/hash.h"
#include "storage/qmatrix.h"

#include <math.h>

enum { LONGEST_QUESTION = 64 };

typedef struct sequence {
    size_t sample;
    bool is_chat;
    ptq_speaker speaker;
    size_t drawn;      /* in this text or turn */
    ptq_tokens forced; /* what is left of a marker */
    bool has_opened;   /* a chat's first turn follows its opening */
} sequence;

typedef struct generator {
    const ptq_generation *generation;
    ptq_decoding *decoding;
    int64_t *texts; /* a row for each sample */
    size_t vocabulary, batch, position;
    sequence sequences[PTQ_GENERATED_BATCH];
    int64_t tokens[PTQ_GENERATED_BATCH];
    float *logits; /* after the tokens before `position` */
} generator;

/* Returns false where the logits are not numbers. */
static bool draw(const generator *g, size_t row, int64_t *token)
{
    const ptq_vector_kernels *kernels = &g->generation->decoding.engine->kernels.vector;
    float *shares = g->logits + row * g->vocabulary;
    size_t id = 0;

    kernels->softmax(shares, shares, g->vocabulary, -INFINITY);

    const double total = kernels->moments(shares, g->vocabulary).sum;
    double left = total * ldexp((double)ptq_hash_pair(g->sequences[row].sample, g->position), -64);
    for (; id + 1 < g->vocabulary && left >= shares[id]; id++)
        left -= shares[id];
    *token = (int64_t)id;
    return total > 0;
}

static bool is_stop(const ptq_markers *markers, int64_t token)
{
    for (size_t i = 0; i < markers->stops.count; i++)
        if (markers->stops.items[i].id == token)
            return true;
    return false;
}

static int64_t take_forced(sequence *s)
{
    s->forced.count--;
    return s->forced.items++->id;
}

static ptq_status choose_token(void *context, size_t row, size_t worker, ptq_error *err)
{
    generator *g = context;
    const ptq_markers *markers = g->generation->markers;
    sequence *s = &g->sequences[row];
    int64_t *token = &g->tokens[row];

    (void)worker;
    if (s->is_chat && !s->has_opened && !s->forced.count) {
        s->forced = markers->first_turn;
        s->has_opened = true;
    }
    if (s->forced.count) {
        *token = take_forced(s);
        return PTQ_OK;
    }
    if (!g->position || (!s->is_chat && !s->drawn)) /* vocabularies start with the common tokens */
        *token = (int64_t)ptq_hash_below(s->sample, g->position, ptq_divide_up(g->vocabulary, 4));
    else if (!draw(g, row, token))
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "its logits are NaN or infinite; check its weights, or set effort: fast");
    s->drawn++;

    const bool is_long = s->is_chat && s->speaker == PTQ_USER && s->drawn > LONGEST_QUESTION;
    if (!is_long && !is_stop(markers, *token))
        return PTQ_OK;
    s->drawn = 0;
    s->forced = s->is_chat ? markers->after[s->speaker] : markers->opening;
    s->speaker = s->speaker == PTQ_USER ? PTQ_ASSISTANT : PTQ_USER;
    if (s->is_chat && s->forced.count)
        *token = take_forced(s);
    return PTQ_OK;
}

static ptq_status write_tokens(void *context, size_t step, size_t worker, ptq_error *err)
{
    generator *g = context;
    const ptq_generation *generation = g->generation;
    const size_t length = generation->decoding.length, first = step / length * g->batch;

    (void)worker;
    g->position = step % length;
    for (size_t i = 0; !g->position && i < g->batch; i++)
        g->sequences[i] =
            (sequence){first + i, .is_chat = generation->markers->has_chat && (first + i) % 2,
                       .forced = generation->markers->opening};
    PTQ_TRY(ptq_pool_run(generation->decoding.engine->pool, g->batch, choose_token, g, err));
    for (size_t i = 0; i < g->batch && first + i < generation->count; i++)
        g->texts[(first + i) * length + g->position] = g->tokens[i];
    return ptq_decoding_step(g->decoding, g->tokens, g->position, &g->logits, err);
}

static ptq_status write_texts(const ptq_generation *generation, const ptq_tensor *texts,
                              ptq_arena *work, ptq_error *err)
{
    ptq_decoding_spec spec = generation->decoding;
    const ptq_shape *logits = &spec.graph->outputs.items[0]->shape;
    generator g = {generation, .texts = texts->data,
                   .vocabulary = (size_t)logits->dims[logits->rank - 1]};

    spec.batch = g.batch = PTQ_MIN(generation->count, (size_t)PTQ_GENERATED_BATCH);
    PTQ_TRY(ptq_decoding_create(&spec, work, &g.decoding, err));
    return ptq_progress_run(&spec.engine->progress, "generating samples", NULL,
                            ptq_divide_up(generation->count, g.batch) * spec.length, write_tokens,
                            &g, err);
}

static ptq_status open_texts(ptq_samples *samples, const ptq_samples_spec *spec, ptq_error *err)
{
    const ptq_generation *generation = spec->content;
    ptq_arena work = {0};
    ptq_tensor *texts;

    PTQ_NEW(texts, &samples->arena, 1, err);
    *texts = ptq_matrix_tensor(PTQ_I64, generation->count, generation->decoding.length);
    PTQ_TRY(ptq_tensor_alloc(texts, &samples->arena, err));
    samples->state = texts;
    samples->count = generation->count;
    samples->cut = PTQ_CUT_BATCHES;

    const ptq_status status = write_texts(generation, texts, &work, err);
    ptq_arena_free(&work);
    return status;
}

static ptq_status read_text(const ptq_samples *samples, size_t index, ptq_arena *arena,
                            ptq_tensor *inputs, ptq_error *err)
{
    const ptq_tensor *texts = samples->state;
    const size_t length = (size_t)texts->shape.dims[1];

    *inputs = ptq_matrix_tensor(PTQ_I64, 1, length);
    inputs->data = ptq_arena_copy(arena, (const int64_t *)texts->data + index * length,
                                  length * sizeof(int64_t));
    return inputs->data ? PTQ_OK : ptq_no_memory(err);
}

static ptq_sample_place place_of_text(const ptq_samples *samples, size_t index)
{
    return ptq_place_of_rows(samples->name, index, 1);
}

const ptq_sample_source ptq_generated_source = {
    .open = open_texts, .read = read_text, .place = place_of_text};
