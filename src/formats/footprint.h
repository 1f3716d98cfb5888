/* What a quantized file takes of a microcontroller's memory. */
#ifndef PTQ_FORMATS_FOOTPRINT_H
#define PTQ_FORMATS_FOOTPRINT_H

#include "formats/model.h"

typedef struct ptq_footprint {
    uint64_t flash_bytes; /* of the model, without the runtime's code */
    uint64_t arena_bytes; /* enough for the runtime's working memory; 0 where that is not known */

    /* The program that compiles the file into another, for which those two do not hold; or NULL. */
    const char *compiler;
    double compressed_bytes; /* an estimate of the layers in that one */
} ptq_footprint;

/* For a model as it was read. All is zero for a target that is no microcontroller. */
ptq_status ptq_model_footprint(const ptq_model *model, const ptq_target *target,
                               ptq_footprint *footprint, ptq_error *err);

/* What 8-bit codes compress to, one by one. */
double ptq_entropy_bytes(ptq_bytes codes);

#endif
