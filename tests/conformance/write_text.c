/* For test_own_text.py: write_text FOLDER COUNT LENGTH THREADS prints the int64 tokens that the
 * checkpoint writes, and then the float32 logits of cached decoding on them, position by position.
 */
#include "generate/generate.h"
#include "job/loaded.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct run {
    ptq_engine engine;
    ptq_loaded loaded;
    ptq_arena arena;
    ptq_samples *samples;
} run;

static ptq_status print_logits(run *r, const ptq_decoding_spec *spec, const ptq_tensor *texts,
                               size_t vocabulary, ptq_error *err)
{
    ptq_decoding *decoding;
    int64_t *tokens;
    float *logits;

    PTQ_NEW(tokens, &r->arena, spec->batch, err);
    PTQ_TRY(ptq_decoding_create(spec, &r->arena, &decoding, err));
    for (size_t position = 0; position < spec->length; position++) {
        for (size_t i = 0; i < spec->batch; i++)
            tokens[i] = ptq_tensor_int(&texts[i], position);
        PTQ_TRY(ptq_decoding_step(decoding, tokens, position, &logits, err));
        fwrite(logits, sizeof *logits, spec->batch * vocabulary, stdout);
    }
    return PTQ_OK;
}

static ptq_status print_all(run *r, char **argv, ptq_error *err)
{
    const size_t count = strtoul(argv[2], NULL, 10), length = strtoul(argv[3], NULL, 10);
    ptq_markers markers;
    ptq_tensor *texts;

    PTQ_TRY(ptq_pool_create(strtoul(argv[4], NULL, 10), &r->engine.pool, err));
    PTQ_TRY(ptq_loaded_read(&r->loaded, &r->engine, argv[1], NULL, PTQ_TARGET_FROM_FORMAT, err));

    const ptq_graph *graph = r->loaded.model->graph;
    const size_t vocabulary = (size_t)graph->outputs.items[0]->shape.dims[2];
    const ptq_generation generation = {
        {graph, r->loaded.target, &r->engine, .batch = count, .length = length}, &markers, count};
    const ptq_samples_spec spec = {
        .path = "text", .graph = graph, .source = &ptq_generated_source, .content = &generation};

    PTQ_TRY(ptq_markers_read(argv[1], vocabulary, &r->arena, &markers, err));
    PTQ_TRY(ptq_samples_open(&spec, &r->samples, err));
    PTQ_NEW(texts, &r->arena, count, err);
    for (size_t i = 0; i < count; i++) {
        PTQ_TRY(ptq_samples_read(r->samples, i, &r->arena, &texts[i], err));
        fwrite(texts[i].data, 1, ptq_tensor_bytes(&texts[i]), stdout);
    }
    return print_logits(r, &generation.decoding, texts, vocabulary, err);
}

int main(int argc, char **argv)
{
    run r = {.engine.kernels = ptq_kernels_for(PTQ_ISA_COUNT)};
    ptq_error err = {"usage: write_text FOLDER COUNT LENGTH THREADS"};
    const bool failed = argc != 5 || print_all(&r, argv, &err) != PTQ_OK;

    if (failed)
        fprintf(stderr, "%s\n", err.message);
    ptq_samples_close(r.samples);
    ptq_arena_free(&r.arena);
    ptq_loaded_close(&r.loaded);
    ptq_pool_free(r.engine.pool);
    return failed;
}
