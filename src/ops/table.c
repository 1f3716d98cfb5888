#include "ops/table.h"

#include "tensor/convert.h"

#include <math.h>
#include <string.h>

enum { LEAST_WIDTH = 8, LEAST_VALUES = 1024 };

bool ptq_node_looks_up(const ptq_node *node)
{
    const ptq_traits *traits = ptq_traits_of(node);

    return traits->flags & PTQ_OP_GATHERS && traits->weights.use == PTQ_AS_LOOKUP;
}

bool ptq_table_with(ptq_node *node, ptq_value *matrix, ptq_layer *table)
{
    if (!ptq_node_looks_up(node) || !ptq_node_input(node, 1) ||
        !ptq_layer_describe(node, PTQ_AS_LOOKUP, matrix, table))
        return false;
    const int64_t axis = ptq_attr_int(node, "axis", 0);

    return (axis == 0 || axis == -2) && table->columns >= LEAST_WIDTH &&
           table->rows * table->columns >= LEAST_VALUES;
}

bool ptq_table_find(ptq_node *node, ptq_layer *table)
{
    return ptq_table_with(node, ptq_node_input(node, 0), table) &&
           ptq_dtypes[table->weights->constant->type].is_float;
}

bool ptq_table_is_bounded(const ptq_layer *table)
{
    enum { CHUNK = 1024 };
    const ptq_tensor *matrix = table->weights->constant;
    const size_t count = ptq_tensor_count(matrix);
    float values[CHUNK];
    int bounded = 1;

    for (size_t first = 0; first < count; first += CHUNK) {
        const size_t taken = PTQ_MIN(count - first, (size_t)CHUNK);

        ptq_convert(values, PTQ_F32, (char *)matrix->data + first * ptq_dtype_size(matrix->type),
                    matrix->type, taken);
        for (size_t i = 0; i < taken; i++)
            bounded &= fabsf(values[i]) < 0x1p28F;
    }
    ptq_tensor_release(matrix);
    return bounded;
}

enum { TILE_ROWS = 64, TILE_BYTES = 256 };

static bool same_tile(const ptq_layer *table, const ptq_layer *layer, size_t first, size_t column)
{
    const size_t size = ptq_dtype_size(table->weights->constant->type);
    const size_t rows = PTQ_MIN((size_t)TILE_ROWS, table->rows - first);
    const size_t columns = PTQ_MIN(TILE_BYTES / size, table->columns - column);
    const ptq_strides strides = {{layer->strides.of[1], layer->strides.of[3]}};
    const char *a = table->weights->constant->data, *b = layer->weights->constant->data;
    char tile[TILE_ROWS][TILE_BYTES];
    bool same = true;

    ptq_copy_strided(tile, &(ptq_strides){{(int64_t)(TILE_BYTES / size), 1}},
                     b + (first * (size_t)strides.of[0] + column * (size_t)strides.of[1]) * size,
                     &strides, &(ptq_shape){2, {(int64_t)rows, (int64_t)columns}}, size);
    for (size_t row = 0; same && row < rows; row++)
        same = memcmp(tile[row], a + ((first + row) * table->columns + column) * size,
                      columns * size) == 0;
    return same;
}

/* A tile at a time, since the layer's rows may be the columns of its matrix. */
static bool same_rows(const ptq_layer *table, const ptq_layer *layer)
{
    const size_t width = TILE_BYTES / ptq_dtype_size(table->weights->constant->type);

    for (size_t first = 0; first < table->rows; first += TILE_ROWS)
        for (size_t column = 0; column < table->columns; column += width)
            if (!same_tile(table, layer, first, column))
                return false;
    return true;
}

bool ptq_table_is_tied(const ptq_layer *table, const ptq_layer *layer)
{
    const ptq_tensor *a = table->weights->constant, *b = layer->weights->constant;

    if (layer->convolves || table->rows != layer->rows || table->columns != layer->columns ||
        a->type != b->type)
        return false;
    if (a->data == b->data && layer->axis == 0)
        return true;
    /* Exporters write the transposed matrix out, and so does folding. */
    const bool same = same_rows(table, layer);
    ptq_tensor_release(a);
    ptq_tensor_release(b);
    return same;
}
