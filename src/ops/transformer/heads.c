#include "ops/transformer/heads.h"

#include <inttypes.h>

ptq_heads ptq_heads_apart(const ptq_tensor *tensor, size_t index)
{
    const int64_t *dims = tensor->shape.dims + tensor->shape.rank - 4;
    ptq_heads heads = {tensor, .batch = dims[0], .count = dims[1], .length = dims[2],
                       .size = dims[3]};

    heads.row_stride = heads.size;
    heads.head_stride = heads.length * heads.row_stride;
    heads.batch_stride = heads.count * heads.head_stride;
    heads.first = index * heads.batch * heads.batch_stride;
    return heads;
}

ptq_heads ptq_heads_joined(const ptq_tensor *tensor, size_t column, size_t count, size_t size)
{
    const size_t length = (size_t)tensor->shape.dims[1], width = (size_t)tensor->shape.dims[2];

    return (ptq_heads){
        .tensor = tensor,
        .batch = (size_t)tensor->shape.dims[0],
        .count = count,
        .length = length,
        .size = size,
        .first = column,
        .batch_stride = length * width,
        .head_stride = size,
        .row_stride = width,
    };
}

ptq_status ptq_head_size(int64_t width, int64_t count, size_t *size, ptq_error *err)
{
    if (count < 1 || width < 1 || width % count)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "a width of %" PRId64 " cannot be split into %" PRId64 " heads", width,
                        count);
    *size = (size_t)(width / count);
    return PTQ_OK;
}

ptq_status ptq_heads_read(const ptq_call *call, size_t slot, int64_t count, ptq_heads *heads,
                          ptq_error *err)
{
    const ptq_tensor *in = call->in[slot];
    size_t size;

    if (!in)
        return ptq_fail(err, PTQ_ERR_MODEL, "input %zu is missing", slot);
    PTQ_TRY(ptq_expect_type(call, slot, PTQ_F32, err));
    PTQ_TRY(ptq_expect_rank(call, slot, 3, 4, err));
    if (in->shape.rank == 4) {
        *heads = ptq_heads_apart(in, 0);
        return PTQ_OK;
    }
    PTQ_TRY(ptq_head_size(in->shape.dims[2], count, &size, err));
    *heads = ptq_heads_joined(in, 0, (size_t)count, size);
    return PTQ_OK;
}
