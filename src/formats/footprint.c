#include "formats/footprint.h"

#include <math.h>

ptq_status ptq_model_footprint(const ptq_model *model, const ptq_target *target,
                               ptq_footprint *footprint, ptq_error *err)
{
    *footprint = (ptq_footprint){0};
    return target->footprint ? target->footprint(model, footprint, err) : PTQ_OK;
}

double ptq_entropy_bytes(ptq_bytes codes)
{
    size_t counts[UINT8_MAX + 1] = {0};
    double bits = 0;

    for (size_t i = 0; i < codes.size; i++)
        counts[codes.data[i]]++;
    for (size_t code = 0; code < PTQ_COUNT(counts); code++)
        if (counts[code])
            bits += (double)counts[code] * log2((double)codes.size / (double)counts[code]);
    return bits / 8;
}
