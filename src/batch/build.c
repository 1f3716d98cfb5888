#include "batch/job_keys.h"

#include "tokenizer/tokenizer.h"

#include <cblas.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdio.h>

#include <jpeglib.h>

typedef struct search {
    uintptr_t address;
    ptq_digest *digest;
} search;

static bool holds(const struct dl_phdr_info *object, uintptr_t address)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

        if (segment->p_type == PT_LOAD &&
            address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

/* What is never written to is the same wherever it is loaded, and includes the build id. */
static int add_if_holder(struct dl_phdr_info *object, size_t size, void *user)
{
    const search *wanted = user;

    (void)size;
    if (!holds(object, wanted->address))
        return 0;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        const void *start = (const void *)(object->dlpi_addr + segment->p_vaddr);

        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R)
            ptq_digest_add(wanted->digest, start, segment->p_filesz);
    }
    return 1;
}

static void add_code_around(uintptr_t function, ptq_digest *digest)
{
    dl_iterate_phdr(add_if_holder, &(search){function, digest});
}

ptq_digest ptq_build_digest(void)
{
    ptq_digest digest = {0};

    add_code_around((uintptr_t)holds, &digest);
    return digest;
}

ptq_digest ptq_engine_digest(const ptq_engine *engine)
{
    ptq_digest digest = ptq_build_digest();

    ptq_digest_add_number(&digest, engine->kernels.isa);
    ptq_digest_add_number(&digest, ptq_isa_within(PTQ_ISA_COUNT)); /* libm goes by the CPU */
    ptq_digest_add_text(&digest, gnu_get_libc_version());
    ptq_digest_add_text(&digest, openblas_get_config()); /* with its version and its kernels */
    ptq_digest_add_text(&digest, sf_version_string());
    ptq_digest_add_text(&digest, soxr_version());
    ptq_tokenizer_digest_libraries(&digest);
    add_code_around((uintptr_t)jpeg_read_scanlines, &digest);
    return digest;
}
