/* What the fuzz targets share. Each fuzz_NAME.c is a program, with its seeds in seeds.py. */
#ifndef PTQ_TESTS_FUZZING_H
#define PTQ_TESTS_FUZZING_H

#include "exec/program.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct fuzz_path {
    char text[256];
} fuzz_path;

/* A path in a folder of this process's own, which goes away when the process ends. */
fuzz_path fuzz_path_of(const char *name);

/* Saves the input there. */
fuzz_path fuzz_save(const char *name, const uint8_t *data, size_t size);

/* Ends the process with a finding. */
void fuzz_require(bool holds, const char *otherwise);

/* Whether `status` is PTQ_OK. A failure without a message, or one that blames the disk, is a
 * finding. Clears the message. */
bool fuzz_passes(ptq_status status, ptq_error *err);

/* The best kernels of this CPU, on one thread. */
ptq_engine fuzz_engine(void);

/* Reads the model and writes it back. What was written must be readable. */
void fuzz_copy_model(const char *path);

/* Folds, packs and runs the model on small inputs. False where it does not open. */
bool fuzz_run_model(const char *path, ptq_target_name target);

/* A small tensor for each of the graph's inputs. False where the graph allows none. */
bool fuzz_make_inputs(const ptq_graph *graph, ptq_arena *arena, ptq_tensor **inputs);

#endif
