/* The tokens that frame a checkpoint's texts and the turns of its chats. */
#ifndef PTQ_GENERATE_MARKERS_H
#define PTQ_GENERATE_MARKERS_H

#include "tokenizer/tokenizer.h"

typedef enum ptq_speaker { PTQ_USER, PTQ_ASSISTANT, PTQ_SPEAKERS } ptq_speaker;

/* A zeroed one has no markers. */
typedef struct ptq_markers {
    ptq_tokens opening; /* of every text */
    ptq_tokens stops;   /* each ends a text or a turn */
    ptq_tokens general; /* of ptq_general_text */
    bool has_chat;
    ptq_tokens first_turn; /* starts the user's */
    ptq_tokens
        after[PTQ_SPEAKERS]; /* ends that one's turn by its first token, and starts the next */
    const char *note;        /* why there is no chat despite a template, or NULL */
} ptq_markers;

/* From a GGUF file, or the files in a folder, none of which has to be there. Every id is below
 * `vocabulary`. */
ptq_status ptq_markers_read(const char *path, size_t vocabulary, ptq_arena *arena,
                            ptq_markers *markers, ptq_error *err);

#endif
