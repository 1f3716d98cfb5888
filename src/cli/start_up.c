/* Settings for the whole process, which the library leaves to its host. */
#include <malloc.h>
#include <sched.h>
#include <stdbool.h>

/* While it loads, OpenBLAS starts a thread for each CPU, and they spin for longer than a small job
 * takes. They would never get any work, so it is shown one CPU until it has loaded. */
static cpu_set_t allowed;
static bool narrowed;

static void narrow(void)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    narrowed = sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
               sched_setaffinity(0, sizeof one, &one) == 0;
}

/* The loader calls this before any library's constructor, and the program's own after them. */
__attribute__((section(".preinit_array"), used)) static void (*const first)(void) = narrow;

__attribute__((constructor)) static void widen(void)
{
    if (narrowed)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

/* Each layer takes as much memory as the one before has freed. Giving that back in between costs a
 * tenth of a job's time in page faults, and does not lower its peak. */
__attribute__((constructor)) static void keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    mallopt(M_TOP_PAD, 64 << 20);
}
