#include "data/constants.h"

#include "config/nearest.h"
#include "data/cast.h"

#include <string.h>

static bool names(const ptq_constant_input *constant, const ptq_value *input)
{
    return strcmp(constant->name, input->name) == 0 ||
           (input->alias && strcmp(constant->name, input->alias) == 0);
}

const ptq_constant_input *ptq_constant_of(const ptq_constant_inputs *constants,
                                          const ptq_value *input)
{
    for (size_t i = constants->count; i-- > 0;)
        if (names(&constants->items[i], input))
            return &constants->items[i];
    return NULL;
}

static ptq_status check_name(const ptq_constant_input *constant, const ptq_values *inputs,
                             ptq_error *err)
{
    ptq_nearest nearest = {.wanted = constant->name};

    for (size_t i = 0; i < inputs->count; i++) {
        if (names(constant, inputs->items[i]))
            return PTQ_OK;
        ptq_nearest_offer(&nearest, inputs->items[i]->name, strlen(inputs->items[i]->name));
    }
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "%s: calibration.constants: the model has no input '%s'; the nearest are %s",
                    constant->place, constant->name, ptq_nearest_print(&nearest).text);
}

/* Its numbers in the input's type. */
static ptq_status cast_numbers(const ptq_constant_input *constant, const ptq_value *input,
                               ptq_arena *arena, ptq_tensor *numbers, ptq_error *err)
{
    const ptq_tensor reals = {.type = PTQ_F64,
                              .shape = {1, {(int64_t)constant->numbers.count}},
                              .data = constant->numbers.items};
    const ptq_status status = ptq_cast(&reals, input->type, arena, numbers, err);

    if (status != PTQ_ERR_DATA)
        return status;
    return ptq_fail(err, PTQ_ERR_CONFIG, "input '%s' takes %s, which cannot hold what is given",
                    input->name, ptq_dtypes[input->type].name);
}

static ptq_status check_fit(const ptq_constant_input *constant, const ptq_value *input,
                            ptq_arena *arena, ptq_error *err)
{
    const size_t count = constant->numbers.count;
    const int64_t last = input->shape.rank ? input->shape.dims[input->shape.rank - 1] : 1;
    ptq_tensor numbers;

    if (!input->has_shape || !ptq_dtype_size(input->type))
        return ptq_fail(err, PTQ_ERR_CONFIG, "input '%s' states no type and shape to fill",
                        input->name);
    if (constant->is_list && last >= 0 && (size_t)last != count)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "input '%s' is %s, but the list has %zu; give one number, or one for each "
                        "place along the last axis",
                        input->name, ptq_shape_print(&input->shape).text, count);
    return cast_numbers(constant, input, arena, &numbers, err);
}

ptq_status ptq_constants_bind(const ptq_constant_inputs *constants, const ptq_values *inputs,
                              ptq_arena *arena, ptq_values *others, ptq_error *err)
{
    ptq_values rest = {0};

    for (size_t i = 0; i < constants->count; i++)
        PTQ_TRY(check_name(&constants->items[i], inputs, err));
    for (size_t i = 0; i < inputs->count; i++) {
        const ptq_constant_input *constant = ptq_constant_of(constants, inputs->items[i]);

        if (constant)
            PTQ_TRY_AT(check_fit(constant, inputs->items[i], arena, err), err,
                       "%s: calibration.constants", constant->place);
        else
            PTQ_PUSH(rest, arena, err, inputs->items[i]);
    }
    if (constants->count && !rest.count)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: calibration.constants leaves no input to the data; leave out those "
                        "that it feeds",
                        constants->items[0].place);
    *others = rest;
    return PTQ_OK;
}

static int64_t extent_named(ptq_fed fed, const char *name)
{
    for (size_t i = 0; name && i < fed.inputs->count; i++)
        for (int axis = 0; axis < fed.tensors[i].shape.rank; axis++) {
            const char *other = fed.inputs->items[i]->dim_names[axis];

            if (other && strcmp(other, name) == 0)
                return fed.tensors[i].shape.dims[axis];
        }
    return 1;
}

ptq_status ptq_shape_beside(const ptq_value *input, ptq_fed fed, ptq_shape *shape, ptq_error *err)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0)
            shape->dims[axis] = extent_named(fed, input->dim_names[axis]);
    if (!ptq_shape_valid(shape))
        return ptq_fail(err, PTQ_ERR_MODEL, "input '%s' would be impossibly large", input->name);
    return PTQ_OK;
}

ptq_status ptq_constant_fill(const ptq_constant_input *constant, const ptq_value *input,
                             ptq_fed fed, ptq_arena *arena, ptq_tensor *tensor, ptq_error *err)
{
    ptq_tensor numbers;

    *tensor = (ptq_tensor){.type = input->type, .shape = input->shape};
    if (constant->is_list && input->shape.rank)
        tensor->shape.dims[input->shape.rank - 1] = (int64_t)constant->numbers.count;
    PTQ_TRY(ptq_shape_beside(input, fed, &tensor->shape, err));
    PTQ_TRY(ptq_tensor_alloc(tensor, arena, err));
    PTQ_TRY(cast_numbers(constant, input, arena, &numbers, err));

    const size_t size = ptq_tensor_bytes(tensor), step = ptq_tensor_bytes(&numbers);
    for (size_t at = 0; at < size; at += step)
        memcpy((char *)tensor->data + at, numbers.data, step);
    return PTQ_OK;
}
