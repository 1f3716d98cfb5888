#include "gradient/tensors.h"

#include <string.h>

ptq_status ptq_change_layout(ptq_tensor *tensor, ptq_layout layout, ptq_arena *arena,
                             ptq_error *err)
{
    const ptq_tensor from = *tensor;

    if (from.layout == layout || from.shape.rank < 3)
        return PTQ_OK;
    tensor->layout = layout;
    if (!from.data || ptq_layouts_coincide(&from.shape))
        return PTQ_OK;
    PTQ_TRY(ptq_tensor_alloc(tensor, arena, err));
    ptq_tensor_copy(tensor, &from);
    return PTQ_OK;
}

void ptq_scale_floats(const ptq_kernels *kernels, float *to, const float *from, size_t count,
                      float factor)
{
    if (factor != 1 || to != from)
        kernels->vector.unary(to, from, count, (ptq_function){PTQ_UNARY_RESCALE, 0, factor});
}

void ptq_map_spans(const ptq_kernels *kernels, const ptq_tensor *out,
                   const ptq_tensor *const operands[PTQ_MAX_OPERANDS], ptq_span_loop *loop)
{
    _Alignas(PTQ_ALIGNMENT) float scratch[PTQ_BROADCAST_SCRATCH / sizeof(float)];
    ptq_tensor written = *out;
    int count = 0;

    while (count < PTQ_MAX_OPERANDS && operands[count])
        count++;
    ptq_broadcast_run(&(ptq_call){.out = &written, .scratch = scratch}, operands, count, loop,
                      &kernels->vector);
}

void ptq_span_product(const void *job, void *out, const void *const *in, size_t count)
{
    ((const ptq_vector_kernels *)job)
        ->binary(out, in[0], in[1], count, PTQ_BINARY_MUL, PTQ_UNBOUNDED);
}

void ptq_span_quotient(const void *job, void *out, const void *const *in, size_t count)
{
    ((const ptq_vector_kernels *)job)
        ->binary(out, in[0], in[1], count, PTQ_BINARY_DIV, PTQ_UNBOUNDED);
}

void ptq_span_where_equal(const void *job, void *out, const void *const *in, size_t count)
{
    PTQ_EACH_TERM(a == b ? g : 0);
}

void ptq_sum_onto(const ptq_kernels *kernels, const ptq_tensor *to, const ptq_tensor *terms)
{
    const ptq_strides views[] = {ptq_tensor_strides(terms),
                                 ptq_broadcast_strides(to, &terms->shape)};

    if (ptq_tensor_count(to) == ptq_tensor_count(terms)) {
        ptq_copy_strided(to->data, &views[1], terms->data, &views[0], &terms->shape, sizeof(float));
        return;
    }
    memset(to->data, 0, ptq_tensor_bytes(to));
    for (ptq_walk w = ptq_walk_start(&terms->shape, views, 2); !w.done; ptq_walk_next(&w)) {
        const float *row = (const float *)terms->data + w.offset[0];
        float *sums = (float *)to->data + w.offset[1];

        if (w.step[1] == 0)
            *sums += (float)kernels->vector.moments(row, (size_t)w.length).sum;
        else
            for (int64_t i = 0; i < w.length; i++)
                sums[i * w.step[1]] += row[i];
    }
}
