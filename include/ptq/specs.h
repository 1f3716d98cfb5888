/* What a model takes and gives. */
#ifndef PTQ_SPECS_H
#define PTQ_SPECS_H

#include <ptq/config.h>
#include <ptq/view.h>

PTQ_BEGIN_PUBLIC

typedef struct ptq_specs ptq_specs;

/* One input or output. The library makes it, and later versions may add fields at its end. */
typedef struct ptq_spec {
    const char *name;
    ptq_element type;
    int rank;                     /* -1 where the model does not state it */
    const int64_t *shape;         /* -1 is a dynamic dimension */
    const char *const *dim_names; /* for each dimension, its name or NULL */
    /* Where it holds codes, as with `interface: integer`: real = (code - zero_point) * scale, and
     * the same as "!quant.uniform<...>". Otherwise 0, 0 and NULL. */
    float scale;
    int32_t zero_point;
    const char *quantized_type;
} ptq_spec;

/* Reads them from the config's `model`, float or quantized. The caller frees the result. */
ptq_status ptq_specs_read(ptq_context *context, const ptq_config *config, ptq_specs **specs);

/* The input at `index`, or NULL past the last. It holds as long as `specs`. */
const ptq_spec *ptq_specs_input(const ptq_specs *specs, size_t index);

/* The same for outputs. */
const ptq_spec *ptq_specs_output(const ptq_specs *specs, size_t index);

/* NULL is fine. */
void ptq_specs_free(ptq_specs *specs);

PTQ_END_PUBLIC

#endif
