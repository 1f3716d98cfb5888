#include "formats/safetensors/joined.h"

#include "formats/safetensors/decoded.h"

#include <stdio.h>

typedef struct reader {
    ptq_model *model;
    const ptq_decoder *decoder;
    const ptq_tensor_set *set;
    ptq_module *module; /* of the first expert */
    int64_t experts;
    /* In the tensor, the module's rows are number `part` of so many parts. */
    int64_t part, parts;
    char name[96];
} reader;

bool ptq_module_is_joined(const ptq_decoder *decoder, const ptq_tensor_set *set,
                          const ptq_module *module)
{
    const ptq_joined_mlp *joined = &decoder->family->joined;

    return joined->down && module->role >= PTQ_GATE && module->role <= PTQ_DOWN &&
           (!joined->is_optional || ptq_tensor_set_take(set, "model.layers.0.", joined->down));
}

/* Each expert has `parts` matrices in the stack, of which number `part` is the module's. */
static void hand_out(const reader *r, const ptq_tensor *stack, int64_t part, int64_t parts)
{
    for (int64_t expert = 0; expert < r->experts; expert++) {
        ptq_module *module = r->module + expert * PTQ_MATRICES_OF_EXPERT;

        module->weights =
            ptq_tensor_part(stack, ptq_module_shape(module), (size_t)(expert * parts + part));
    }
}

static ptq_status read_halves(const reader *r, ptq_error *err)
{
    const int64_t rows = r->parts * (int64_t)r->module->rows, columns = (int64_t)r->module->columns;
    const ptq_shape shape = r->decoder->experts.count ? (ptq_shape){3, {r->experts, rows, columns}}
                                                      : (ptq_shape){2, {rows, columns}};
    ptq_tensor stack;

    PTQ_TRY(ptq_tensor_set_take_floats(r->set, r->name, "", shape, &stack, err));
    hand_out(r, &stack, r->part, r->parts);
    return PTQ_OK;
}

static ptq_status read_alternating_biases(const reader *r, ptq_error *err)
{
    const int64_t rows = (int64_t)r->module->rows;
    ptq_tensor stored, biases;

    PTQ_TRY(ptq_tensor_set_take_floats(
        r->set, r->name, "_bias", (ptq_shape){2, {r->experts, r->parts * rows}}, &stored, err));
    stored.shape = (ptq_shape){2, {1, r->experts * r->parts * rows}};
    PTQ_TRY(ptq_model_transpose(r->model, &stored, (ptq_every){r->part, r->parts}, &biases, err));
    for (int64_t expert = 0; expert < r->experts; expert++)
        r->module[expert * PTQ_MATRICES_OF_EXPERT].bias =
            ptq_tensor_part(&biases, (ptq_shape){1, {rows}}, (size_t)expert);
    return PTQ_OK;
}

/* As gpt-oss has them: with a column for each output, or in MXFP4 a row. */
static ptq_status read_alternating(const reader *r, ptq_error *err)
{
    const int64_t rows = r->parts * (int64_t)r->module->rows, columns = (int64_t)r->module->columns;
    const ptq_every own = {r->part, r->parts};
    ptq_tensor stack;

    PTQ_TRY(ptq_mxfp4_stack_read(r->model, r->set, r->name,
                                 (ptq_shape){3, {r->experts, rows, columns}}, own, &stack, err));
    for (int64_t expert = 0; stack.type && expert < r->experts; expert++)
        r->module[expert * PTQ_MATRICES_OF_EXPERT].decoded_from = "MXFP4";
    if (!stack.type) {
        PTQ_TRY(ptq_tensor_set_take_floats(
            r->set, r->name, "", (ptq_shape){3, {r->experts, columns, rows}}, &stack, err));
        PTQ_TRY(ptq_model_transpose(r->model, &stack, own, &stack, err));
    }
    hand_out(r, &stack, 0, 1);
    return read_alternating_biases(r, err);
}

ptq_status ptq_joined_read(ptq_model *model, const ptq_decoder *decoder, const ptq_tensor_set *set,
                           ptq_module *first, ptq_error *err)
{
    const ptq_joined_mlp *joined = &decoder->family->joined;

    for (ptq_module *module = first; module < first + PTQ_MATRICES_OF_EXPERT; module++) {
        const bool is_down = module->role == PTQ_DOWN;
        reader r = {model,
                    decoder,
                    set,
                    module,
                    (int64_t)PTQ_MAX(decoder->experts.count, 1),
                    .part = module->role == PTQ_UP,
                    .parts = is_down ? 1 : 2};

        snprintf(r.name, sizeof r.name, "model.layers.%zu.%s", module->block,
                 is_down ? joined->down : joined->gate_up);
        PTQ_TRY(joined->alternates ? read_alternating(&r, err) : read_halves(&r, err));
    }
    return PTQ_OK;
}
