/* While it loads, OpenBLAS starts a thread for each CPU, and they spin for longer than a small job
 * takes. They would never get any work, so it is shown one CPU until it has loaded. */
#include <sched.h>
#include <stdbool.h>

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
