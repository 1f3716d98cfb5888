/* Makes chosen allocations and writes fail, in the library and in the libraries under it. */
#ifndef PTQ_TESTS_FAULTS_H
#define PTQ_TESTS_FAULTS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum fault_kind { FAULT_MEMORY, FAULT_DISK, FAULT_CANCEL } fault_kind;

/* Asked before each call that can fail, on the thread that set it. NULL lets all succeed. */
void faults_set(bool (*fails)(fault_kind kind));

/* A progress callback that asks the same. */
bool faults_progress(void *user, const char *stage, size_t done, size_t total);

#endif
