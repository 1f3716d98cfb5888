/* Before a loop over the constant size of a tile. Under a sanitizer the loop stays rolled: checks
 * in every copy of its body take minutes to compile. So it does where a build turns inlining off.
 */
#ifndef PTQ_KERNELS_UNROLLED_H
#define PTQ_KERNELS_UNROLLED_H

#if defined(__SANITIZE_ADDRESS__) || defined(always_inline)
#define UNROLLED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define UNROLLED
#endif
#endif

#ifndef UNROLLED
#define UNROLLED _Pragma("GCC unroll 20")
#endif

#endif
