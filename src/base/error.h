/* Errors are a status for the program and a message for the person. The caller owns both. */
#ifndef PTQ_BASE_ERROR_H
#define PTQ_BASE_ERROR_H

#include <ptq/status.h>
#include <stddef.h>

#define PTQ_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

typedef struct ptq_error {
    char message[1024];
} ptq_error;

void ptq_error_set(ptq_error *err, const char *format, ...) PTQ_PRINTF(2);

/* Puts "PLACE: " before the message, for a caller that knows the file or the node. */
void ptq_error_locate(ptq_error *err, const char *format, ...) PTQ_PRINTF(2);

/* Says that `count` elements of `size` bytes could not be had, and what may help. A count of 0
 * stands for an amount that is not known. */
void ptq_error_set_no_memory(ptq_error *err, size_t count, size_t size);

/* Macros, so that the compiler and the analyzer see which status comes back. */
#define ptq_fail(err, status, ...) (ptq_error_set((err), __VA_ARGS__), (status))
#define ptq_no_memory_for(err, count, size) \
    (ptq_error_set_no_memory((err), (count), (size)), PTQ_ERR_MEMORY)
#define ptq_no_memory(err) ptq_no_memory_for((err), 0, 0)

/* Returns from the enclosing function when `call` fails. */
#define PTQ_TRY(call)                     \
    do {                                  \
        const ptq_status tried_ = (call); \
        if (tried_ != PTQ_OK)             \
            return tried_;                \
    } while (0)

/* The same, naming the place in the message. */
#define PTQ_TRY_AT(call, err, ...)                \
    do {                                          \
        const ptq_status tried_ = (call);         \
        if (tried_ != PTQ_OK) {                   \
            ptq_error_locate((err), __VA_ARGS__); \
            return tried_;                        \
        }                                         \
    } while (0)

#endif
