/* What stands between these two marks has C linkage, and is exported from the shared library. */
#ifndef PTQ_LINKAGE_H
#define PTQ_LINKAGE_H

#include <stddef.h>

#ifdef __cplusplus
#define PTQ_BEGIN_PUBLIC                               \
    _Pragma("GCC visibility push(default)") extern "C" \
    {
#define PTQ_END_PUBLIC \
    }                  \
    _Pragma("GCC visibility pop")
#else
#define PTQ_BEGIN_PUBLIC _Pragma("GCC visibility push(default)")
#define PTQ_END_PUBLIC _Pragma("GCC visibility pop")
#endif

#endif
