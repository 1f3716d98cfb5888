/* Defining malloc here replaces it for the whole process, shared libraries included. The calls that
 * write are the library's own, which the linker sends here. */
#include "faults.h"

#include "base/sanitizer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* The loader allocates before the sanitizer is ready. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))
#define FOR_ALL EARLY __attribute__((visibility("default")))

#if PTQ_ASAN
#define REAL(name) __asm__("__interceptor_" name)
#else
#define REAL(name) __asm__("__libc_" name)
#endif

void *real_malloc(size_t size) REAL("malloc");
void *real_calloc(size_t count, size_t size) REAL("calloc");
void *real_realloc(void *memory, size_t size) REAL("realloc");

/* libzip 1.7 loses a small record when the allocation after it fails; an archive that we left open
 * would still show, by its descriptor. The loader's own are known only by its calling malloc. */
FOR_ALL const char *__lsan_default_suppressions(void)
{
    return "leak:libzip.so\nleak:ld-linux\n";
}

static _Thread_local bool (*decide)(fault_kind kind);

void faults_set(bool (*fails)(fault_kind kind))
{
    decide = fails;
}

EARLY static bool fails_now(fault_kind kind)
{
    bool (*const fails)(fault_kind) = decide;

    if (!fails)
        return false;
    decide = NULL; /* it may allocate too */
    const bool failing = fails(kind);
    decide = fails;
    if (failing)
        errno = kind == FAULT_MEMORY ? ENOMEM : ENOSPC;
    return failing;
}

bool faults_progress(void *user, const char *stage, size_t done, size_t total)
{
    (void)user, (void)stage, (void)done, (void)total;
    return !fails_now(FAULT_CANCEL);
}

FOR_ALL void *malloc(size_t size)
{
    return fails_now(FAULT_MEMORY) ? NULL : real_malloc(size);
}

FOR_ALL void *calloc(size_t count, size_t size)
{
    return fails_now(FAULT_MEMORY) ? NULL : real_calloc(count, size);
}

FOR_ALL void *realloc(void *memory, size_t size)
{
    return fails_now(FAULT_MEMORY) ? NULL : real_realloc(memory, size);
}

__typeof__(fclose) __real_fclose;
__typeof__(fopen) __real_fopen;
__typeof__(fwrite) __real_fwrite;
__typeof__(mkdtemp) __real_mkdtemp;
__typeof__(mkostemp) __real_mkostemp;
__typeof__(mmap) __real_mmap;
__typeof__(pwrite) __real_pwrite;
__typeof__(rename) __real_rename;
__typeof__(write) __real_write;

/* A full disk often shows only here. The file is closed all the same. */
int __wrap_fclose(FILE *file)
{
    const int result = __real_fclose(file);

    return fails_now(FAULT_DISK) ? EOF : result;
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
    return *mode != 'r' && fails_now(FAULT_DISK) ? NULL : __real_fopen(path, mode);
}

size_t __wrap_fwrite(const void *data, size_t size, size_t count, FILE *file)
{
    return fails_now(FAULT_DISK) ? 0 : __real_fwrite(data, size, count, file);
}

char *__wrap_mkdtemp(char *path)
{
    return fails_now(FAULT_DISK) ? NULL : __real_mkdtemp(path);
}

int __wrap_mkostemp(char *path, int flags)
{
    return fails_now(FAULT_DISK) ? -1 : __real_mkostemp(path, flags);
}

void *__wrap_mmap(void *at, size_t size, int access, int flags, int descriptor, off_t offset)
{
    return fails_now(FAULT_MEMORY) ? MAP_FAILED /* NOLINT(performance-no-int-to-ptr) */
                                   : __real_mmap(at, size, access, flags, descriptor, offset);
}

ssize_t __wrap_pwrite(int descriptor, const void *data, size_t size, off_t offset)
{
    return fails_now(FAULT_DISK) ? -1 : __real_pwrite(descriptor, data, size, offset);
}

int __wrap_rename(const char *from, const char *to)
{
    return fails_now(FAULT_DISK) ? -1 : __real_rename(from, to);
}

ssize_t __wrap_write(int descriptor, const void *data, size_t size)
{
    return fails_now(FAULT_DISK) ? -1 : __real_write(descriptor, data, size);
}

/* NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name) */
