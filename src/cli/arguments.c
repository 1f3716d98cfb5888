#include "arguments.h"

#include "terminal.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BIT(flag) (1U << (flag))
#define EVERYWHERE (BIT(FLAG_SET) | BIT(FLAG_THREADS) | BIT(FLAG_QUIET) | BIT(FLAG_HELP))
#define WRITING (BIT(FLAG_DATA) | BIT(FLAG_OUTPUT) | BIT(FLAG_TARGET) | BIT(FLAG_DRY_RUN))
#define REPORTING (BIT(FLAG_METRIC) | BIT(FLAG_JUNIT) | BIT(FLAG_MARKDOWN) | BIT(FLAG_VERBOSE))
#define CACHING (BIT(FLAG_CACHE) | BIT(FLAG_CACHE_MIB) | BIT(FLAG_NO_CACHE))

static const struct {
    const char *name, *value, *help;
} flags[FLAG_COUNT] = {
    [FLAG_DATA] = {"--data", "PATH",
                   "Samples: arrays, images, sound or text, in a file or a folder"},
    [FLAG_OUTPUT] = {"--output", "FILE", "The result; for check, the quantized model"},
    [FLAG_TARGET] = {"--target", "NAME",
                     "The runtime; run and check take several, as onnxruntime,openvino"},
    [FLAG_TYPE] = {"--type", "TYPE",
                   "The weights' type, such as int8; by default each layer gets what it needs"},
    [FLAG_SIZE] = {"--size", "SIZE", "The most accurate model within that size, such as 4.5MB"},
    [FLAG_SHARD] = {"--shard", "I/N", "Only part I, counted from 0, of N parts of the samples"},
    [FLAG_METRIC] = {"--metric", "COMMAND",
                     "Reads an .npz of a model's outputs, and prints its score"},
    [FLAG_JUNIT] = {"--junit", "FILE", "Writes every job's verdict into one JUnit file"},
    [FLAG_MARKDOWN] = {"--markdown", "FILE", "Writes one summary of every job, for a pull request"},
    [FLAG_CACHE] = {"--cache", "FOLDER",
                    "The cache; a batch has one beside its first output anyway"},
    [FLAG_CACHE_MIB] = {"--cache-mib", "N", "The most that the cache may hold; 4096 by default"},
    [FLAG_NO_CACHE] = {"--no-cache", NULL, "Neither reads nor writes a cache"},
    [FLAG_SET] = {"--set", "KEY=VALUE", "Sets a config key to a YAML value; may be repeated"},
    [FLAG_THREADS] = {"--threads", "N", "Threads to use; by default one for each CPU"},
    [FLAG_JSON] = {"--json", NULL, "Prints JSON"},
    [FLAG_DRY_RUN] = {"--dry-run", NULL,
                      "Checks the inputs, gives the size and types, and writes nothing"},
    [FLAG_QUIET] = {"--quiet", NULL, "Prints no progress and no summary"},
    [FLAG_VERBOSE] = {"--verbose", NULL, "Prints the solver's details with the summary"},
    [FLAG_HELP] = {"--help", NULL, "Prints this help"},
    [FLAG_VERSION] = {"--version", NULL, "Prints the version"},
};

static const struct {
    const char *name, *file, *usage, *help;
    unsigned allowed, required;
} commands[] = {
    [COMMAND_RUN] = {"run", "config or model",
                     "run CONFIG|FOLDER...\n       quantize run MODEL --data PATH --output FILE",
                     "Quantizes a model, and checks the result",
                     EVERYWHERE | WRITING | CACHING | REPORTING | BIT(FLAG_TYPE) | BIT(FLAG_SIZE),
                     0},
    [COMMAND_CHECK] = {"check", "config", "check CONFIG|FOLDER...",
                       "Checks the config's output, whoever made it, against its model",
                       EVERYWHERE | WRITING | REPORTING, 0},
    [COMMAND_INIT] = {"init", "model", "init MODEL", "Prints a starter config for a model",
                      EVERYWHERE | BIT(FLAG_TARGET), 0},
    [COMMAND_INSPECT] = {"inspect", "model", "inspect MODEL",
                         "Lists a model's inputs, outputs, operators and quantized types",
                         EVERYWHERE | BIT(FLAG_JSON), 0},
    [COMMAND_INFER] = {"infer", "model", "infer MODEL --data IN.npz --output OUT.npz",
                       "Runs a float or quantized model", EVERYWHERE | WRITING,
                       BIT(FLAG_DATA) | BIT(FLAG_OUTPUT)},
    [COMMAND_BENCH] = {"bench", "model", "bench MODEL",
                       "Times a model on one thread, in total and by operator",
                       EVERYWHERE | BIT(FLAG_DATA) | BIT(FLAG_TARGET) | BIT(FLAG_JSON), 0},
    [COMMAND_CALIBRATE] = {"calibrate", "config", "calibrate CONFIG [--shard I/N] --output FILE",
                           "Writes the statistics of the samples, or of one shard of them",
                           EVERYWHERE | WRITING | BIT(FLAG_SHARD), BIT(FLAG_OUTPUT)},
    [COMMAND_MERGE] = {"merge", "statistics file", "merge FILE... --output FILE",
                       "Merges the statistics of shards, or of earlier merges",
                       EVERYWHERE | BIT(FLAG_OUTPUT) | BIT(FLAG_DRY_RUN), BIT(FLAG_OUTPUT)},
    [COMMAND_NONE] = {"COMMAND", NULL, "COMMAND FILE...",
                      "Post-training quantization of neural networks",
                      BIT(FLAG_HELP) | BIT(FLAG_VERSION), 0},
};

void cli_print_help(cli_command command)
{
    printf("%s.\n\nUsage: quantize %s\n", commands[command].help, commands[command].usage);
    if (command == COMMAND_NONE) {
        puts("\nCommands:");
        for (cli_command each = 0; each < COMMAND_NONE; each++)
            printf("  %-11s%s\n", commands[each].name, commands[each].help);
    }
    puts("\nOptions:");
    for (cli_flag flag = 0; flag < FLAG_COUNT; flag++)
        if (commands[command].allowed & BIT(flag))
            printf("  %s %-*s%s\n", flags[flag].name, 17 - (int)strlen(flags[flag].name),
                   flags[flag].value ? flags[flag].value : "", flags[flag].help);
    if (command == COMMAND_NONE || commands[command].allowed & BIT(FLAG_TARGET))
        puts("\nTargets:\n"
             "  ONNX         onnxruntime, openvino, qnn, tensorrt\n"
             "  TFLite       litert, litert-reference, litert-micro, ethos-u\n"
             "  Checkpoints  compressed-tensors, gguf");
    if (command == COMMAND_NONE)
        puts("\nTo start:\n"
             "  quantize run model.onnx --data samples.npz --output model-int8.onnx\n"
             "  quantize init model.onnx > job.yaml\n"
             "  quantize COMMAND --help");
    puts("\nPTQ_ISA=scalar|avx2|avxvnni|avx512|avx512vnni|neon caps the kernels.\n"
         "Exit status: 0 done, 1 a requirement missed, 2 bad input, 3 the system failed.");
}

static bool refuse(const cli_arguments *arguments, const char *problem, const char *word)
{
    const bool known = arguments->command != COMMAND_NONE;

    cli_complain("%s '%s'; see 'quantize %s%s--help'", problem, word,
                 known ? commands[arguments->command].name : "", known ? " " : "");
    return false;
}

/* Whether `text` is digits up to the character `end`. */
static bool read_count(const char *text, char end, size_t *count)
{
    const size_t digits = strspn(text, "0123456789");

    *count = strtoul(text, NULL, 10);
    return digits && text[digits] == end;
}

/* A repeated flag makes a list, as commas do. */
static bool add_target(cli_arguments *arguments, const char *value)
{
    const size_t length = strlen(arguments->targets), room = sizeof arguments->targets - length;

    arguments->flags[FLAG_TARGET] = arguments->targets;
    return (size_t)snprintf(arguments->targets + length, room, "%s%s", length ? "," : "", value) <
               room ||
           refuse(arguments, "--target takes the names of runtimes, not", value);
}

static bool take_value(cli_arguments *arguments, cli_flag flag, char *value)
{
    if (flag == FLAG_TARGET)
        return add_target(arguments, value);
    arguments->flags[flag] = value;
    if (flag == FLAG_SET) {
        char *equals = strchr(value, '=');

        if (!equals)
            return refuse(arguments, "--set takes KEY=VALUE, not", value);
        *equals = 0;
        arguments->settings[arguments->setting_count++] = (cli_setting){value, equals + 1};
    }
    if (flag == FLAG_THREADS && !read_count(value, 0, &arguments->threads))
        return refuse(arguments, "--threads takes a whole number, not", value);
    if (flag == FLAG_CACHE_MIB && !(read_count(value, 0, &arguments->cache_mib) &&
                                    arguments->cache_mib && arguments->cache_mib <= UINT32_MAX))
        return refuse(arguments, "--cache-mib takes a whole number from 1, not", value);
    if (flag == FLAG_SHARD && !(read_count(value, '/', &arguments->shard) &&
                                read_count(strchr(value, '/') + 1, 0, &arguments->shards)))
        return refuse(arguments, "--shard takes I/N, such as 0/4, not", value);
    return true;
}

/* Reads "--flag", "--flag=value" or "--flag value", and leaves `*word` at the last word used. */
static bool take_flag(cli_arguments *arguments, char ***word)
{
    const char *name = strcmp(**word, "-h") == 0 ? flags[FLAG_HELP].name : **word;
    char *value = strchr(**word, '=');
    cli_flag flag = 0;

    if (value)
        *value++ = 0;
    while (flag < FLAG_COUNT && strcmp(name, flags[flag].name) != 0)
        flag++;
    if (flag == FLAG_COUNT)
        return refuse(arguments, "unknown option", name);
    if (!flags[flag].value) {
        arguments->flags[flag] = "";
        return !value || refuse(arguments, "no value may follow", name);
    }
    if (!value && (*word)[1] && strncmp((*word)[1], "--", 2) != 0)
        value = *++*word;
    if (!value || !*value)
        return refuse(arguments, "a value must follow", name);
    if (arguments->flags[flag] && (flag == FLAG_DATA || flag == FLAG_OUTPUT))
        return refuse(arguments, "give one path only, with a single", name);
    if (arguments->flags[flag] && flag == FLAG_METRIC)
        return refuse(arguments, "give one command only, with a single", name);
    return take_value(arguments, flag, value);
}

static bool take_command(cli_arguments *arguments, const char *word)
{
    if (strcmp(word, "help") == 0) {
        arguments->flags[FLAG_HELP] = "";
        return true;
    }
    for (cli_command command = 0; command < COMMAND_NONE; command++)
        if (strcmp(word, commands[command].name) == 0) {
            arguments->command = command;
            return true;
        }
    return refuse(arguments, "unknown command", word);
}

static bool check_usage(const cli_arguments *arguments)
{
    const cli_command command = arguments->command;

    if (command == COMMAND_NONE) {
        cli_complain("name a command, such as run, init or inspect; see 'quantize --help'");
        return false;
    }
    for (cli_flag flag = 0; flag < FLAG_COUNT; flag++) {
        if (arguments->flags[flag] && !(commands[command].allowed & BIT(flag)))
            return refuse(arguments, "this command does not take", flags[flag].name);
        if (!arguments->flags[flag] && commands[command].required & BIT(flag))
            return refuse(arguments, "this command needs", flags[flag].name);
    }
    if (arguments->flags[FLAG_QUIET] && arguments->flags[FLAG_VERBOSE])
        return refuse(arguments, "--quiet does not go with", flags[FLAG_VERBOSE].name);
    if (!arguments->file_count) {
        cli_complain("name a %s; see 'quantize %s --help'", commands[command].file,
                     commands[command].name);
        return false;
    }
    if (command == COMMAND_MERGE)
        return true;
    if (arguments->file_count > 1 && command != COMMAND_RUN && command != COMMAND_CHECK)
        return refuse(arguments, "this command takes one file, and got also", arguments->files[1]);
    if (arguments->file_count > 1 && arguments->flags[FLAG_OUTPUT])
        return refuse(arguments, "--output goes with one job, and there is also",
                      arguments->files[1]);
    return true;
}

bool cli_parse(int argc, char **argv, cli_arguments *arguments)
{
    bool only_files = false;

    arguments->command = COMMAND_NONE;
    arguments->shards = 1;
    for (char **word = argv + 1; word < argv + argc; word++) {
        if (!only_files && strcmp(*word, "--") == 0) {
            only_files = true;
        } else if (!only_files && **word == '-') {
            if (!take_flag(arguments, &word))
                return false;
        } else if (arguments->command != COMMAND_NONE) {
            arguments->files[arguments->file_count++] = *word;
        } else if (!take_command(arguments, *word)) {
            return false;
        }
    }
    return arguments->flags[FLAG_HELP] || arguments->flags[FLAG_VERSION] || check_usage(arguments);
}
