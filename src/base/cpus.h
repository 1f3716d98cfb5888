/* How many threads are worth starting. */
#ifndef PTQ_BASE_CPUS_H
#define PTQ_BASE_CPUS_H

#include <stddef.h>

/* The CPUs that the process may run on, or as many as its container's quota pays for. */
size_t ptq_usable_cpus(void);

/* The tightest quota, rounded up to whole CPUs, of the control groups that the file `membership`
 * lists and of their parents, which are mounted at `mount`. SIZE_MAX where there is none. */
size_t ptq_cpu_quota(const char *membership, const char *mount);

#endif
