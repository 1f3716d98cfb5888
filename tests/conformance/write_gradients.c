/* For test_gradients.py: write_gradients FOLDER TOKEN... prints, for each layer and table, a line
 * with its name and the gradient at its result of half the sum of the squared logits. */
#include "gradient/backward.h"
#include "job/loaded.h"

#include <stdio.h>
#include <stdlib.h>

static void keep_logits(void *user, const ptq_tensor *output)
{
    (void)user, (void)output;
}

static ptq_status print_gradient(void *user, ptq_node *node, const ptq_tensor *input,
                                 const ptq_tensor *gradient, ptq_error *err)
{
    (void)user, (void)input, (void)err;
    printf("%s", node->name);
    for (size_t i = 0; i < ptq_tensor_count(gradient); i++)
        printf(" %.9g", ((const float *)gradient->data)[i]);
    printf("\n");
    return PTQ_OK;
}

static ptq_status print_all(const ptq_engine *engine, ptq_loaded *loaded, int count, char **words,
                            ptq_error *err)
{
    ptq_tensor tokens = {PTQ_I64, .shape = {2, {1, count - 1}}};

    PTQ_TRY(ptq_loaded_read(loaded, engine, words[0], NULL, PTQ_TARGET_FROM_FORMAT, err));
    PTQ_TRY(ptq_tensor_alloc(&tokens, &loaded->model->arena, err));
    for (int i = 1; i < count; i++)
        ((int64_t *)tokens.data)[i - 1] = strtol(words[i], NULL, 10);
    PTQ_TRY(ptq_program_create(loaded->model->graph, NULL, loaded->target, engine, &loaded->program,
                               err));

    /* With so little memory, some of the tensors go to a file. */
    return ptq_backward_run(&(ptq_backward){loaded->model->graph, loaded->program, &engine->kernels,
                                            1 << 14, keep_logits, .visit = print_gradient},
                            &tokens, err);
}

int main(int argc, char **argv)
{
    const ptq_engine engine = {.kernels = ptq_kernels_for(PTQ_ISA_COUNT)};
    ptq_loaded loaded = {0};
    ptq_error err = {"usage: write_gradients FOLDER TOKEN..."};
    const bool failed = argc < 3 || print_all(&engine, &loaded, argc - 1, argv + 1, &err) != PTQ_OK;

    if (failed)
        fprintf(stderr, "%s\n", err.message);
    ptq_loaded_close(&loaded);
    return failed;
}
