/* Limits on what is read from files, each far above real use. docs/limits.md lists them, with those
 * on a tensor's rank and size, which are part of its type in tensor/tensor.h. */
#ifndef PTQ_BASE_LIMITS_H
#define PTQ_BASE_LIMITS_H

#include <stdint.h>

/* These keep any config to a fraction of a second. */
enum {
    PTQ_MOST_YAML_BYTES = 1 << 22,
    PTQ_MOST_YAML_DEPTH = 16,         /* of nesting, and of merges */
    PTQ_MOST_YAML_ANCHORS = 256,      /* libyaml searches them one by one */
    PTQ_MOST_YAML_ENTRIES = 64,       /* in one mapping */
    PTQ_MOST_YAML_VISITS = 200000,    /* of entries, with aliases expanded */
    PTQ_MOST_CONSTANT_NUMBERS = 4096, /* in the list of one input */
};

enum {
    /* Of subgraphs and function calls. Passes recurse into them, and protobuf's own parser gives
     * up at about this depth. */
    PTQ_MOST_GRAPH_DEPTH = 32,
    /* How much inlining may add to a file: a few functions that each call the next twice would
     * otherwise fill any memory. */
    PTQ_MOST_INLINED_BYTES = 64 << 20,
    PTQ_MOST_SEQUENCE_ITEMS = 1 << 14, /* each insertion copies them all */
};

enum {
    PTQ_MOST_NPY_HEADER = 4096,        /* NumPy writes 128 bytes; other writers pad to a page */
    PTQ_MOST_FOLDER_ENTRIES = 1 << 24, /* links can make a small tree endless in effect */
    PTQ_MOST_LABEL_BYTES = 1 << 30,    /* the text is held in memory */
    PTQ_MOST_COCO_BYTES = 1 << 28,     /* parsed, it takes about ten times that */
    PTQ_MOST_IMAGE_PIXELS = 1 << 28,   /* a file of 100 bytes can claim any size */
    PTQ_MOST_JPEG_SCANS = 256,         /* encoders write about 10, and each visits every pixel */
    PTQ_MOST_PNG_METADATA = 64 << 20,  /* its text and colour profile are compressed */
};

enum {
    /* In Hz. The resampler's time and memory grow with the ratio of two rates. */
    PTQ_LEAST_AUDIO_RATE = 100,
    PTQ_MOST_AUDIO_RATE = 768000,
    PTQ_MOST_AUDIO_FRAMES = 1 << 30, /* in a file; FLAC stores hours of silence in a few pages */
};

enum {
    PTQ_MOST_TEXT_BYTES = 64 << 20,       /* of a set of samples, which is held in memory */
    PTQ_MOST_TOKENIZER_BYTES = 128 << 20, /* Gemma's has 32 MiB */
    PTQ_MOST_TOKEN_BYTES = 4096,          /* a search goes this far from each character */
    PTQ_MOST_TEMPLATE_TOKENS = 256,       /* one name can stand for many, again and again */
    PTQ_MOST_TOKENIZER_STEPS = 64,        /* BERT's takes 12, and each calls the next */
    PTQ_MOST_TEXT_GROWTH = 256,           /* over all steps, of which each could double it */
};

/* In all the blocks of a model. One tensor can hold any number, and each has nodes of its own. */
enum { PTQ_MOST_EXPERTS = 1 << 15 };

/* Of a licence or a base model in a model's card, which aliases could repeat without end. What
 * goes beyond is left out. */
enum { PTQ_MOST_CARD_TEXT = 2048, PTQ_MOST_CARD_ITEMS = 64 };

/* A small archive can unpack to a thousand times its size, and must not fill the disk. */
#define PTQ_MOST_UNPACKED_BYTES ((uint64_t)64 << 30)

#endif
