/* The one table of keys. YAML, the setters, the starter config and the reference all read it. */
#ifndef PTQ_CONFIG_KEYS_H
#define PTQ_CONFIG_KEYS_H

#include "config/options.h"

typedef enum ptq_key_kind {
    PTQ_KEY_PATH,
    PTQ_KEY_TEXT,
    PTQ_KEY_LABELS, /* kept both as text and as a path */
    PTQ_KEY_CHOICE,
    PTQ_KEY_TARGETS, /* a choice, or a list whose rest goes into `more_targets` */
    PTQ_KEY_FLAG,
    PTQ_KEY_COUNT,
    PTQ_KEY_REAL,
    PTQ_KEY_BYTES,    /* a real, which may have a unit */
    PTQ_KEY_SIDES,    /* one count, or a height and a width */
    PTQ_KEY_CHANNELS, /* one real, or one for each of three channels */
    PTQ_KEY_RULES,
    PTQ_KEY_PAIRS,     /* a ptq_name_pairs */
    PTQ_KEY_CONSTANTS, /* a ptq_constant_inputs */
    PTQ_KEY_OUTPUTS,   /* requirements by the names of outputs */
    PTQ_KEY_KINDS,     /* ptq_output_settings, likewise */
} ptq_key_kind;

/* The struct that holds a key's field. A scheme's keys serve both the job and its rules. */
typedef enum ptq_key_owner {
    PTQ_OF_OPTIONS,
    PTQ_OF_SCHEME,
    PTQ_OF_RULE,
    PTQ_OF_OUTPUT
} ptq_key_owner;

/* Lists of words end with NULL. */
typedef struct ptq_key {
    const char *name; /* with its sections, as "check.require.sqnr_db" */
    ptq_key_kind kind;
    ptq_key_owner owner;
    size_t offset, size;
    const char *const *choices; /* in the order of the field's enum */
    double min, max;            /* of a number */
    const char *zero_word;      /* stands for a count of 0, or for a choice that is left open */
    const char *example;        /* as YAML; a choice's is its default */
    const char *help;
} ptq_key;

/* Ends with a NULL name. The keys of a section are together. */
extern const ptq_key ptq_keys[];

/* The keys inside each of `outputs`, whose fields are in a ptq_output_setting. It ends likewise. */
extern const ptq_key ptq_output_keys[];

/* Whether the key may be written in a rule, or else outside one. */
bool ptq_key_allowed(const ptq_key *key, bool in_rule);
bool ptq_key_in_section(const ptq_key *key, const char *section);

/* NULL for a section or an unknown name. */
const ptq_key *ptq_key_find(const char *name, bool in_rule);
const ptq_key *ptq_output_key_find(const char *name);

/* Whether the user names the keys inside it. */
bool ptq_key_has_own_names(const ptq_key *key);

/* A scheme key's bit in a rule's `given`. */
uint64_t ptq_key_bit(const ptq_key *key);

/* The file or folder that the key names; NULL for one that is not given or is no path. */
const char *ptq_key_path(const ptq_key *key, const ptq_options *options);
void ptq_key_set_path(const ptq_key *key, ptq_options *options, const char *path);

/* Whether a job writes to the key's path. */
bool ptq_key_is_written(const ptq_key *key);

/* Copies the key's field between two of its owners. */
void ptq_key_copy(const ptq_key *key, void *to, const void *from);

/* As a config spells it. */
const char *ptq_target_word(ptq_target_name target);

#endif
