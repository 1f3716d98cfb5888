#include "formats/tflite/c_array.h"

#include "formats/tflite/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_PREFIX = 64, LONGEST_NAME = 200, BYTES_IN_A_LINE = 16 };

static const char lower_case[] = "abcdefghijklmnopqrstuvwxyz0123456789";
static const char upper_case[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

typedef struct prefix {
    char text[LONGEST_PREFIX + 1];
} prefix;

/* The place of a letter or a digit in either alphabet, or -1. The locale has no say. */
static int place_in_alphabet(char c)
{
    for (int i = 0; lower_case[i]; i++)
        if (c == lower_case[i] || c == upper_case[i])
            return i;
    return -1;
}

/* The words of the file's name without its extension, after "model" unless a letter starts them. */
static prefix prefix_for(const char *name, const char *alphabet)
{
    const char *dot = strrchr(name, '.');
    char words[LONGEST_PREFIX + 1];
    const bool starts_well = place_in_alphabet(name[0]) >= 0 && name[0] > '9';
    prefix made = {0};
    size_t length = 0;

    snprintf(words, sizeof words, "%s%.*s", starts_well ? "" : "model_",
             (int)(dot ? (size_t)(dot - name) : strlen(name)), name);
    for (const char *c = words; *c; c++)
        if (place_in_alphabet(*c) >= 0)
            made.text[length++] = alphabet[place_in_alphabet(*c)];
        else if (place_in_alphabet(c[1]) >= 0)
            made.text[length++] = '_';
    return made;
}

/* Without anything that could end a comment, or continue its line. */
static void print_name(const char *name, ptq_buffer *out)
{
    for (size_t i = 0; name && name[i] && i < LONGEST_NAME; i++) {
        const bool is_safe = place_in_alphabet(name[i]) >= 0 || strchr(" _-.,:;/()[]", name[i]);

        ptq_buffer_append(out, is_safe ? &name[i] : "_", 1);
    }
}

/* NULL where C has none. */
static const char *c_type(ptq_dtype type)
{
    static const char *const names[PTQ_DTYPE_COUNT] = {
        [PTQ_F32] = "float",    [PTQ_F64] = "double",   [PTQ_I8] = "int8_t",
        [PTQ_U8] = "uint8_t",   [PTQ_I16] = "int16_t",  [PTQ_U16] = "uint16_t",
        [PTQ_I32] = "int32_t",  [PTQ_U32] = "uint32_t", [PTQ_I64] = "int64_t",
        [PTQ_U64] = "uint64_t", [PTQ_BOOL] = "uint8_t"};

    return names[type];
}

/* With a point, whatever the locale has in its place. */
static void print_scale(const char *macro, float scale, ptq_buffer *out)
{
    char text[32];

    snprintf(text, sizeof text, "%.8e", (double)scale);
    ptq_buffer_printf(out, "#define %s_SCALE %c.%sf\n", macro, text[0],
                      text + 1 + strcspn(text + 1, "0123456789"));
}

static void print_port(const char *macro, const ptq_tflite_tensor *tensor, ptq_buffer *out)
{
    const ptq_tflite_quantization *quantization = &tensor->quantization;
    const char *type = c_type(ptq_tflite_dtype(tensor));
    uint64_t elements = 1;

    ptq_buffer_printf(out, "\n/* \"");
    print_name(tensor->name, out);
    ptq_buffer_printf(out, "\" */\n");
    if (type)
        ptq_buffer_printf(out, "#define %s_TYPE %s\n", macro, type);
    ptq_buffer_printf(out, "#define %s_RANK %zu\n", macro, tensor->shape.count);
    ptq_buffer_printf(out, "#define %s_SHAPE {%s", macro, tensor->shape.count ? "" : "1");
    for (size_t axis = 0; axis < tensor->shape.count; axis++) {
        ptq_buffer_printf(out, "%s%" PRId32, axis ? ", " : "",
                          ptq_flat_int_at(tensor->shape, axis));
        elements *= (uint64_t)ptq_flat_int_at(tensor->shape, axis);
    }
    ptq_buffer_printf(out, "}\n#define %s_ELEMENTS %" PRIu64 "\n", macro, elements);
    if (!ptq_tflite_is_quantized(tensor) || !quantization->scales.count)
        return;
    print_scale(macro, ptq_flat_float_at(quantization->scales, 0), out);
    ptq_buffer_printf(out, "#define %s_ZERO_POINT (%" PRId64 ")\n", macro,
                      quantization->zeros.count ? ptq_flat_long_at(quantization->zeros, 0) : 0);
}

static void print_ports(const char *macro, const char *role, const ptq_tflite_subgraph *subgraph,
                        ptq_flat_vector ports, ptq_buffer *out)
{
    ptq_buffer_printf(out, "\n#define %s_%s_COUNT %zu\n", macro, role, ports.count);
    for (size_t i = 0; i < ports.count; i++) {
        char own[LONGEST_PREFIX + 32];

        snprintf(own, sizeof own, "%s_%s_%zu", macro, role, i);
        print_port(own, ptq_tflite_tensor_at(subgraph, ports, i), out);
    }
}

static void print_bytes(ptq_bytes bytes, ptq_buffer *out)
{
    static const char digits[] = "0123456789abcdef";

    for (size_t i = 0; i < bytes.size; i++) {
        const char text[] = {' ', '0', 'x', digits[bytes.data[i] >> 4], digits[bytes.data[i] & 15],
                             ','};

        if (i % BYTES_IN_A_LINE == 0)
            ptq_buffer_printf(out, "\n   ");
        ptq_buffer_append(out, text, sizeof text);
    }
}

static void print_header(const ptq_c_array *array, const ptq_tflite_subgraph *subgraph,
                         ptq_buffer *out)
{
    const prefix upper = prefix_for(array->name, upper_case);
    const char *macro = upper.text;

    ptq_buffer_printf(out, "/* A TFLite model, written by ptq. A code stands for the real value\n"
                           " * SCALE * (code - ZERO_POINT). */\n");
    if (array->compiler)
        ptq_buffer_printf(
            out,
            "/* The array and the arena are those of the model before %s, which runs on\n"
            " * the CPU. The inputs and outputs are the same after it. */\n",
            array->compiler);
    ptq_buffer_printf(out, "#ifndef %s_PTQ_H\n#define %s_PTQ_H\n\n#include <stdint.h>\n\n", macro,
                      macro);
    ptq_buffer_printf(out, "#define %s_DATA_SIZE %zu\n", macro, array->model.size);
    if (array->arena_bytes)
        ptq_buffer_printf(
            out,
            "/* For the portable kernels; others, such as CMSIS-NN, may need more. */\n"
            "#define %s_ARENA_SIZE %" PRIu64 "\n",
            macro, array->arena_bytes);
    print_ports(macro, "INPUT", subgraph, subgraph->inputs, out);
    print_ports(macro, "OUTPUT", subgraph, subgraph->outputs, out);
    ptq_buffer_printf(out,
                      "\n#if defined(__GNUC__)\n__attribute__((aligned(16), unused))\n"
                      "#elif defined(__cplusplus)\nalignas(16)\n#else\n_Alignas(16)\n#endif\n"
                      "static const unsigned char %s_data[%s_DATA_SIZE] = {",
                      prefix_for(array->name, lower_case).text, macro);
    print_bytes(array->model, out);
    ptq_buffer_printf(out, "\n};\n\n#endif\n");
}

ptq_status ptq_tflite_print_c_array(const ptq_c_array *array, ptq_buffer *out, ptq_error *err)
{
    ptq_arena arena = {0};
    ptq_tflite_file file = {0};
    const ptq_status status = ptq_tflite_parse(array->model, &arena, &file, err);

    if (status == PTQ_OK) /* an interpreter numbers the inputs and outputs of the first subgraph */
        print_header(array, file.subgraphs.items, out);
    ptq_arena_free(&arena);
    return status == PTQ_OK ? ptq_buffer_check(out, err) : status;
}
