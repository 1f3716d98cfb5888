#include "formats/gguf/mixes.h"

#include <string.h>

/* The blocks in which a module gets another type than the mix's own. */
typedef enum placement {
    NOWHERE,
    EVERYWHERE,
    FIRST_TWO,
    FIRST_FOUR,
    FIRST_SIXTEENTH,
    FIRST_EIGHTH,
    FIRST_EIGHTH_CALIBRATED,
    FIRST_EIGHTH_UNCALIBRATED,
    ENDS_AND_EVERY_THIRD, /* the first and the last eighth, and every third block between */
    WITH_FEW_KEY_HEADS,   /* all, where at least four query heads share each */
} placement;

typedef struct exception {
    ptq_module_role role;
    const char *type;
    placement where;
} exception;

struct ptq_gguf_mix {
    const char *name, *type;
    uint32_t file_type;
    exception exceptions[5]; /* the first that applies holds */
};

#define VALUE(type, where)     \
    {                          \
        PTQ_VALUE, type, where \
    }
#define OUT(type)                           \
    {                                       \
        PTQ_ATTENTION_OUT, type, EVERYWHERE \
    }
#define DOWN(type, where)     \
    {                         \
        PTQ_DOWN, type, where \
    }
#define HEAD(type)                 \
    {                              \
        PTQ_HEAD, type, EVERYWHERE \
    }

/* clang-format off */
static const ptq_gguf_mix mixes[] = {
    {"Q2_K", "Q2_K", 10,
     {VALUE("Q4_K", WITH_FEW_KEY_HEADS), VALUE("Q3_K", EVERYWHERE), OUT("Q3_K"),
      DOWN("Q3_K", EVERYWHERE)}},
    {"Q3_K_S", "Q3_K", 11, {{0}}},
    {"Q3_K_M", "Q3_K", 12,
     {VALUE("Q5_K", FIRST_TWO), VALUE("Q4_K", EVERYWHERE), OUT("Q4_K"),
      DOWN("Q5_K", FIRST_SIXTEENTH), DOWN("Q4_K", EVERYWHERE)}},
    {"Q3_K_L", "Q3_K", 13, {VALUE("Q5_K", EVERYWHERE), OUT("Q5_K"), DOWN("Q5_K", EVERYWHERE)}},
    {"Q4_K_S", "Q4_K", 14, {VALUE("Q5_K", FIRST_FOUR), DOWN("Q5_K", FIRST_EIGHTH)}},
    {"Q4_K_M", "Q4_K", 15,
     {VALUE("Q6_K", ENDS_AND_EVERY_THIRD), DOWN("Q6_K", ENDS_AND_EVERY_THIRD)}},
    {"Q5_K_S", "Q5_K", 16, {{0}}},
    {"Q5_K_M", "Q5_K", 17,
     {VALUE("Q6_K", ENDS_AND_EVERY_THIRD), DOWN("Q6_K", ENDS_AND_EVERY_THIRD)}},
    {"Q6_K", "Q6_K", 18, {{0}}},
    /* llama-quantize gives the queries and the keys IQ2_S here, which we do not have. */
    {"IQ3_XXS", "IQ3_XXS", 23,
     {{PTQ_EMBEDDING, "IQ3_S", EVERYWHERE}, VALUE("Q4_K", WITH_FEW_KEY_HEADS), OUT("IQ3_S"),
      HEAD("Q5_K")}},
    {"IQ3_S", "IQ3_S", 26, {VALUE("Q4_K", WITH_FEW_KEY_HEADS)}},
    {"IQ3_M", "IQ3_S", 27, {VALUE("Q4_K", EVERYWHERE), OUT("Q4_K"), DOWN("Q4_K", FIRST_EIGHTH)}},
    {"IQ4_NL", "IQ4_NL", 25,
     {VALUE("Q5_K", WITH_FEW_KEY_HEADS), DOWN("Q5_K", FIRST_EIGHTH_UNCALIBRATED)}},
    {"IQ4_XS", "IQ4_XS", 30,
     {VALUE("Q5_K", WITH_FEW_KEY_HEADS), DOWN("Q5_K", FIRST_EIGHTH_UNCALIBRATED)}},
    {"Q4_0", "Q4_0", 2, {DOWN("Q4_1", FIRST_EIGHTH_CALIBRATED)}},
    {"Q4_1", "Q4_1", 3, {{0}}},
    {"Q5_0", "Q5_0", 8, {DOWN("Q5_1", FIRST_EIGHTH_CALIBRATED)}},
    {"Q5_1", "Q5_1", 9, {{0}}},
    {"Q8_0", "Q8_0", 7, {HEAD("Q8_0")}},
    /* llama-quantize has this type only for experts, with the rest in Q8_0. */
    {"MXFP4", "MXFP4", 38, {{PTQ_EMBEDDING, "Q8_0", EVERYWHERE}, HEAD("Q8_0")}},
    {"F16", "F16", 1, {HEAD("F16")}},
    {"BF16", "BF16", 32, {HEAD("BF16")}},
};
/* clang-format on */

static bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

const ptq_gguf_mix *ptq_gguf_mix_named(const char *name)
{
    static const char *const short_names[][2] = {
        {"Q3_K", "Q3_K_M"}, {"Q4_K", "Q4_K_M"}, {"Q5_K", "Q5_K_M"}};

    for (size_t i = 0; i < PTQ_COUNT(short_names); i++)
        name = same(name, short_names[i][0]) ? short_names[i][1] : name;
    for (size_t i = 0; i < PTQ_COUNT(mixes); i++)
        if (same(name, mixes[i].name))
            return &mixes[i];
    return NULL;
}

uint32_t ptq_gguf_mix_file_type(const ptq_gguf_mix *mix)
{
    return mix->file_type;
}

static bool applies(placement where, const ptq_decoder *d, ptq_module_role role, size_t block,
                    bool calibrated)
{
    const size_t blocks = role == PTQ_VALUE ? d->value_count : d->blocks;
    const size_t eighth = blocks / 8;
    const bool holds[] = {
        [EVERYWHERE] = true,
        [FIRST_TWO] = block < 2,
        [FIRST_FOUR] = block < 4,
        [FIRST_SIXTEENTH] = block < blocks / 16,
        [FIRST_EIGHTH] = block < eighth,
        [FIRST_EIGHTH_CALIBRATED] = block < eighth && calibrated,
        [FIRST_EIGHTH_UNCALIBRATED] = block < eighth && !calibrated,
        [ENDS_AND_EVERY_THIRD] =
            block < eighth || block >= 7 * blocks / 8 || (block - eighth) % 3 == 2,
        [WITH_FEW_KEY_HEADS] = d->heads >= 4 * ptq_block_heads(d, 0).count,
    };

    return holds[where];
}

static const char *listed_type(const ptq_gguf_mix *mix, const ptq_decoder *d, ptq_module_role role,
                               size_t block, bool calibrated)
{
    for (const exception *e = mix->exceptions; e < mix->exceptions + PTQ_COUNT(mix->exceptions);
         e++)
        if (e->role == role && applies(e->where, d, role, block, calibrated))
            return e->type;
    return role == PTQ_HEAD ? "Q6_K" : mix->type;
}

/* llama.cpp tells the models of about 70 billion weights by this. */
static bool is_70b(const ptq_decoder *d)
{
    const char *architecture = d->family->gguf.architecture;

    return d->blocks == 80 && (same(architecture, "qwen2") ||
                               (same(architecture, "llama") && d->heads > d->key_heads));
}

/* A mix tells fewer kinds apart than a decoder does. */
static ptq_module_role role_in_mix(const ptq_decoder *d, ptq_module_role role)
{
    if (role == PTQ_EMBEDDING || role == PTQ_BLOCK_EMBEDDING)
        return d->tied || d->pooling.type ? PTQ_HEAD : PTQ_EMBEDDING;
    return role == PTQ_QKV || role == PTQ_LINEAR_QKV ? PTQ_VALUE
           : role == PTQ_SHARED_DOWN                 ? PTQ_DOWN
                                                     : role;
}

/* Where a model with experts has another type; otherwise NULL. */
static const char *type_with_experts(const ptq_gguf_mix *mix, const ptq_decoder *d,
                                     const ptq_module *module)
{
    const ptq_storage *own = ptq_storage_named(mix->type);
    const ptq_module_role role = role_in_mix(d, module->role);

    if (d->experts.count > 1 && same(mix->name, "MXFP4"))
        return strstr(module->gguf_name, "exps") ? "MXFP4" : "Q8_0";
    if (d->experts.count != 8 || !own)
        return NULL;
    if (role == PTQ_KEY || role == PTQ_VALUE)
        return "Q8_0";
    if (role == PTQ_ATTENTION_OUT)
        return own->bits < 5 && (own->gguf.length > 32 || own->grid.levels) &&
                       !same(mix->name, "Q3_K_L")
                   ? "Q5_K"
                   : mix->type;
    return role == PTQ_DOWN && same(mix->name, "IQ3_M") &&
                   applies(ENDS_AND_EVERY_THIRD, d, role, module->block, false)
               ? "Q4_K"
               : NULL;
}

const char *ptq_gguf_mix_type(const ptq_gguf_mix *mix, const ptq_decoder *decoder,
                              const ptq_module *module, bool calibrated)
{
    const ptq_module_role role = role_in_mix(decoder, module->role);
    const size_t place = role == PTQ_VALUE ? module->value_number : module->block;
    const char *type = listed_type(mix, decoder, role, place, calibrated);
    const ptq_storage *storage = ptq_storage_named(type);

    if (ptq_gguf_keeps_halves(role) && storage)
        return "F16";
    if (type_with_experts(mix, decoder, module))
        return type_with_experts(mix, decoder, module);
    if (role == PTQ_HEAD && storage && module->columns % storage->gguf.length)
        return "Q8_0";
    if (role == PTQ_VALUE && is_70b(decoder) && (same(type, "Q3_K") || same(type, "Q4_K")))
        return "Q5_K";
    return type;
}

const char *ptq_gguf_fallback(const ptq_storage *storage)
{
    static const char *const by_bits[] = {[2] = "Q4_0", "Q4_0", "Q5_0", "Q5_1", "Q8_0"};

    return storage->grid.levels ? "IQ4_NL" : by_bits[storage->bits];
}
