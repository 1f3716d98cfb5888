#include "formats/decoder/derived.h"

#include "base/files/temporary.h"
#include "formats/decoder/tensors.h"
#include "storage/qmatrix.h"
#include "tensor/strided.h"

enum { BAND_BYTES = 1 << 18 };

static ptq_status write_bands(const ptq_growing_file *file, uint64_t offset, ptq_row_source source,
                              const ptq_tensor *matrix, ptq_arena *scratch, ptq_error *err)
{
    const size_t rows = (size_t)matrix->shape.dims[0], row_bytes = ptq_tensor_bytes(matrix) / rows;
    const size_t most = ptq_divide_up(BAND_BYTES, row_bytes);
    uint8_t *band;

    PTQ_NEW(band, scratch, most * row_bytes, err);
    for (size_t first = 0; first < rows; first += most) {
        const size_t count = PTQ_MIN(most, rows - first);

        source.fill(source.context, first, count, band);
        if (!ptq_growing_file_write(file, offset + first * row_bytes,
                                    (ptq_bytes){band, count * row_bytes}))
            return ptq_temporary_failure(err);
    }
    return PTQ_OK;
}

ptq_status ptq_model_derive(ptq_model *model, ptq_row_source source, ptq_tensor *matrix,
                            ptq_error *err)
{
    ptq_growing_file *file = &model->derived;
    ptq_arena scratch = {0};
    ptq_file_part part;

    matrix->mapped = ptq_tensor_bytes(matrix) > BAND_BYTES;
    if (!matrix->mapped) {
        PTQ_TRY(ptq_tensor_alloc(matrix, &model->arena, err));
        source.fill(source.context, 0, (size_t)matrix->shape.dims[0], matrix->data);
        return PTQ_OK;
    }
    if (!file->path)
        PTQ_TRY(ptq_temporary_open(&file->descriptor, err));
    file->path = "a temporary file";
    PTQ_TRY(ptq_growing_file_add(file, ptq_tensor_bytes(matrix), &model->arena, &part, err));
    matrix->data = (void *)part.bytes.data;

    const ptq_status status = write_bands(file, part.offset, source, matrix, &scratch, err);
    ptq_arena_free(&scratch);
    return status;
}

typedef struct transposing {
    ptq_tensor stored;
    ptq_every columns;
} transposing;

static void fill_transposed(const void *context, size_t first, size_t count, void *rows)
{
    const transposing *t = context;
    const int64_t *dims = t->stored.shape.dims + t->stored.shape.rank - 2;
    const size_t size = ptq_dtype_size(t->stored.type), each = (size_t)(dims[1] / t->columns.step);

    for (size_t row = first, taken; row < first + count; row += taken) {
        const ptq_tensor one =
            ptq_tensor_part(&t->stored, (ptq_shape){2, {dims[0], dims[1]}}, row / each);
        const size_t column = (size_t)t->columns.first + row % each * (size_t)t->columns.step;

        taken = PTQ_MIN(first + count - row, each - row % each);
        ptq_copy_strided((char *)rows + (row - first) * (size_t)dims[0] * size,
                         &(ptq_strides){{dims[0], 1}}, (char *)one.data + column * size,
                         &(ptq_strides){{t->columns.step, dims[1]}},
                         &(ptq_shape){2, {(int64_t)taken, dims[0]}}, size);
        if ((row + taken) % each == 0)
            ptq_tensor_release(&one);
    }
}

ptq_status ptq_model_transpose(ptq_model *model, const ptq_tensor *stored, ptq_every columns,
                               ptq_tensor *matrix, ptq_error *err)
{
    const transposing t = {*stored, columns};
    const size_t inputs = (size_t)stored->shape.dims[stored->shape.rank - 2];

    *matrix = ptq_matrix_tensor(stored->type,
                                ptq_tensor_count(stored) / inputs / (size_t)columns.step, inputs);
    return ptq_model_derive(model, (ptq_row_source){fill_transposed, &t}, matrix, err);
}
