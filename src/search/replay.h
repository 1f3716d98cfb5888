/* One sample, or for a stream the frames that lead up to it, run again and again with other parts
 * quantized. */
#ifndef PTQ_SEARCH_REPLAY_H
#define PTQ_SEARCH_REPLAY_H

#include "search/partial_run.h"

typedef struct ptq_frame {
    ptq_tensor *inputs,
        *outputs; /* the float model's; the latter as float32, with NaN for padding */
} ptq_frame;

/* Set the first five, and zero the rest. */
typedef struct ptq_replay {
    const ptq_trial *trial;
    const ptq_parts *parts;
    const ptq_padding *padding;
    ptq_runner *runner;      /* of the reference, with taps that were never narrowed */
    ptq_activations *errors; /* NULL, or gets the layers' as a replay of one frame starts */

    ptq_arena arena, scratch;
    ptq_frame *frames;
    size_t first_sample, frame_count;
    ptq_tensor *inputs; /* a copy to run on, since a part may write over it */
    size_t *steps;      /* see ptq_partial_run */
} ptq_replay;

/* Of one output, summed over the frames. */
typedef struct ptq_output_noise {
    ptq_energy plain, of_task;
} ptq_output_noise;

/* Runs the float model on up to `frames` samples, which end with that one. Unless it is NULL,
 * `readings` gets one for each part, on the last. Free the replay whatever the status. */
ptq_status ptq_replay_start(ptq_replay *replay, size_t sample, size_t frames,
                            ptq_part_reading *readings, ptq_error *err);
void ptq_replay_free(ptq_replay *replay);

/* With the parts from `first` up to `end` quantized. It is quickest where `first` rises. */
ptq_status ptq_replay_run(ptq_replay *replay, size_t first, size_t end, ptq_output_noise *outputs,
                          ptq_error *err);

#endif
