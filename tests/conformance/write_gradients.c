/* For the tests of gradients: write_gradients MODEL ARRAYS BYTES [WATCHED...] prints a line for
 * each tensor that a visitor sees in each of two probes: the probe, its role, the name of the layer
 * or value, and its elements. A layer's are in the order of memory, and a value's are plain. */
#include "data/samples.h"
#include "gradient/backward.h"
#include "gradient/tensors.h"
#include "job/loaded.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct printing {
    size_t probe;
    ptq_arena arena;
} printing;

static void seed(void *user, size_t probe, size_t output, const ptq_tensor *values)
{
    ((printing *)user)->probe = probe;
    for (size_t i = 0; i < ptq_tensor_count(values); i++)
        ((float *)values->data)[i] += (float)cos((double)(i + 2 * probe + output));
}

static void print(const printing *p, const char *role, const char *name, const ptq_tensor *tensor)
{
    printf("%zu %s %s", p->probe, role, name);
    for (size_t i = 0; i < ptq_tensor_count(tensor); i++)
        printf(" %.9g", ptq_tensor_real(tensor, i));
    printf("\n");
}

static ptq_status print_layer(void *user, const ptq_layer_gradient *layer, ptq_error *err)
{
    const char *name = ptq_node_label(layer->node);

    (void)err;
    print(user, "input", name, layer->input);
    print(user, "result", name, layer->result);
    if (layer->passed)
        print(user, "passed", name, layer->passed);
    return PTQ_OK;
}

static ptq_status print_value(void *user, const ptq_value *value, const ptq_tensor *values,
                              const ptq_tensor *gradient, ptq_error *err)
{
    ptq_tensor plain[] = {*values, *gradient};
    printing *p = user;

    for (size_t i = 0; i < PTQ_COUNT(plain); i++) {
        PTQ_TRY(ptq_change_layout(&plain[i], PTQ_PLAIN, &p->arena, err));
        print(p, i ? "gradient" : "values", value->name, &plain[i]);
    }
    return PTQ_OK;
}

static ptq_status read_inputs(const ptq_graph *graph, const char *path, ptq_arena *arena,
                              ptq_tensor **inputs, ptq_error *err)
{
    ptq_samples *samples;

    PTQ_NEW(*inputs, arena, graph->inputs.count, err);
    PTQ_TRY(
        ptq_samples_open(&(ptq_samples_spec){path, graph, .whole_if_fits = true}, &samples, err));

    const ptq_status status = ptq_samples_read(samples, 0, arena, *inputs, err);
    ptq_samples_close(samples);
    return status;
}

static ptq_status print_all(const ptq_engine *engine, ptq_loaded *loaded, char **words, printing *p,
                            ptq_error *err)
{
    ptq_tensor *inputs;
    bool *watched;

    PTQ_TRY(ptq_loaded_read(loaded, engine, words[0], NULL, PTQ_TARGET_FROM_FORMAT, err));

    const ptq_graph *graph = loaded->model->graph;
    PTQ_TRY(read_inputs(graph, words[1], &p->arena, &inputs, err));
    PTQ_NEW(watched, &p->arena, graph->values.count, err);
    for (size_t id = 0; id < graph->values.count; id++)
        for (char **name = words + 3; *name; name++)
            watched[id] |= strcmp(*name, graph->values.items[id]->name) == 0;
    PTQ_TRY(ptq_program_create(graph, NULL, loaded->target, engine, &loaded->program, err));
    return ptq_backward_run(&(ptq_backward){graph, loaded->program, &engine->kernels,
                                            strtoul(words[2], NULL, 10), .probes = 2,
                                            .passes_inputs = true, watched, seed, print_layer,
                                            print_value, p},
                            inputs, err);
}

int main(int argc, char **argv)
{
    const ptq_engine engine = {.kernels = ptq_kernels_for(PTQ_ISA_COUNT)};
    ptq_loaded loaded = {0};
    printing p = {0};
    ptq_error err = {"usage: write_gradients MODEL ARRAYS BYTES [WATCHED...]"};
    const bool failed = argc < 4 || print_all(&engine, &loaded, argv + 1, &p, &err) != PTQ_OK;

    if (failed)
        fprintf(stderr, "%s\n", err.message);
    ptq_arena_free(&p.arena);
    ptq_loaded_close(&loaded);
    return failed;
}
