#include "storage/storage.h"

#include <string.h>

/* Each file in types/ has one list, which ends with a zeroed entry. */
extern const ptq_storage ptq_uniform_types[], ptq_compressed_types[], ptq_float_types[],
    ptq_gguf_legacy_types[], ptq_gguf_k_types[], ptq_gguf_iq4_types[], ptq_gguf_iq3_types[],
    ptq_gguf_mxfp4_types[];

const ptq_storage *ptq_storage_at(size_t index)
{
    static const ptq_storage *const tables[] = {
        ptq_uniform_types,  ptq_compressed_types, ptq_gguf_legacy_types, ptq_gguf_k_types,
        ptq_gguf_iq4_types, ptq_gguf_iq3_types,   ptq_gguf_mxfp4_types,  ptq_float_types,
    };

    for (size_t i = 0; i < PTQ_COUNT(tables); i++)
        for (const ptq_storage *storage = tables[i]; storage->name; storage++)
            if (index-- == 0)
                return storage;
    return NULL;
}

const ptq_storage *ptq_storage_named(const char *name)
{
    const ptq_storage *storage;

    for (size_t i = 0; (storage = ptq_storage_at(i)); i++)
        if (strcmp(storage->name, name) == 0)
            break;
    return storage;
}

const ptq_storage *ptq_storage_find(const ptq_storage_family *family, unsigned bits,
                                    ptq_dtype code_type)
{
    const ptq_storage *storage;

    for (size_t i = 0; (storage = ptq_storage_at(i)); i++)
        if (storage->family == family && storage->bits == bits && storage->code_type == code_type)
            break;
    return storage;
}

const ptq_storage *ptq_storage_of_ggml(uint64_t ggml_type)
{
    const ptq_storage *storage;

    for (size_t i = 0; (storage = ptq_storage_at(i)); i++)
        if (storage->gguf.length && storage->gguf.ggml_type == ggml_type)
            break;
    return storage;
}
