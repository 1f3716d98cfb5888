/* The command line, as data. */
#ifndef PTQ_CLI_ARGUMENTS_H
#define PTQ_CLI_ARGUMENTS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum cli_command {
    COMMAND_RUN,
    COMMAND_CHECK,
    COMMAND_INIT,
    COMMAND_INSPECT,
    COMMAND_INFER,
    COMMAND_BENCH,
    COMMAND_CALIBRATE,
    COMMAND_MERGE,
    COMMAND_NONE,
} cli_command;

typedef enum cli_flag {
    FLAG_DATA,
    FLAG_OUTPUT,
    FLAG_TARGET,
    FLAG_TYPE,
    FLAG_SIZE,
    FLAG_SHARD,
    FLAG_METRIC,
    FLAG_JUNIT,
    FLAG_MARKDOWN,
    FLAG_CACHE,
    FLAG_CACHE_MIB,
    FLAG_NO_CACHE,
    FLAG_SET,
    FLAG_THREADS,
    FLAG_JSON,
    FLAG_DRY_RUN,
    FLAG_QUIET,
    FLAG_VERBOSE,
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_COUNT
} cli_flag;

typedef struct cli_setting {
    const char *key, *value;
} cli_setting;

typedef struct cli_arguments {
    cli_command command;
    /* Each flag's last value; "" for one that takes none, and NULL for one not given. */
    const char *flags[FLAG_COUNT];
    char targets[256]; /* those of every --target, with commas; its flag points here */
    size_t threads;
    size_t shard, shards;
    size_t cache_mib; /* 0 if not given */
    /* The caller gives each room for `argc` items. */
    const char **files;
    cli_setting *settings;
    size_t file_count, setting_count;
} cli_arguments;

/* Says what is wrong, and gives false, on bad usage. Points into `argv`, and edits it. */
bool cli_parse(int argc, char **argv, cli_arguments *arguments);

/* Of one command, or with COMMAND_NONE of all. */
void cli_print_help(cli_command command);

#endif
