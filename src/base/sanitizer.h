/* Shows AddressSanitizer where our own blocks and mapped files end. */
#ifndef PTQ_BASE_SANITIZER_H
#define PTQ_BASE_SANITIZER_H

/* gcc and clang each have their own way to tell. */
#if defined(__SANITIZE_ADDRESS__)
#define PTQ_ASAN 1
#elif defined(__has_feature)
#define PTQ_ASAN __has_feature(address_sanitizer)
#else
#define PTQ_ASAN 0
#endif

#if PTQ_ASAN
#include <sanitizer/asan_interface.h>
#define PTQ_FORBID(start, size) ASAN_POISON_MEMORY_REGION(start, size)
#define PTQ_ALLOW(start, size) ASAN_UNPOISON_MEMORY_REGION(start, size)
#else
#define PTQ_FORBID(start, size) ((void)(start), (void)(size))
#define PTQ_ALLOW(start, size) ((void)(start), (void)(size))
#endif

#endif
