/* Weights that a reader has to compute, because the file has them in another order or encoding. */
#ifndef PTQ_FORMATS_DECODER_DERIVED_H
#define PTQ_FORMATS_DECODER_DERIVED_H

#include "formats/model.h"

typedef struct ptq_row_source {
    /* Writes `count` rows, from number `first` on. */
    void (*fill)(const void *context, size_t first, size_t count, void *rows);
    const void *context;
} ptq_row_source;

/* Gives data to a matrix that has its type and shape. A large one is in a temporary file, so its
 * pages can leave memory as those of the model's own files do. */
ptq_status ptq_model_derive(ptq_model *model, ptq_row_source source, ptq_tensor *matrix,
                            ptq_error *err);

/* Number `first` and each `step`th after it. */
typedef struct ptq_every {
    int64_t first, step;
} ptq_every;

/* The same for those columns of each matrix in `stored`, as rows one below the other. */
ptq_status ptq_model_transpose(ptq_model *model, const ptq_tensor *stored, ptq_every columns,
                               ptq_tensor *matrix, ptq_error *err);

#endif
