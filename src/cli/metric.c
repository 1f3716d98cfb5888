#include "metric.h"

#include "words.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONGEST_LINE = 300 };

/* Of all that the program writes to a stream, only the last line that is not blank is kept. */
typedef struct capture {
    int descriptor; /* -1 once it has ended */
    char line[LONGEST_LINE + 1];
    size_t length;
    bool line_ended;
} capture;

enum { OUTPUT, ERRORS, STREAMS };

static void take_character(capture *stream, char c)
{
    const bool starts_line = stream->line_ended || !stream->length;

    if (c == '\n' || c == '\r') {
        stream->line_ended = true;
    } else if (!starts_line || !isspace((unsigned char)c)) {
        stream->length = starts_line ? 0 : stream->length;
        stream->line_ended = false;
        if (stream->length < LONGEST_LINE)
            stream->line[stream->length++] = (char)(c ? c : '?');
        stream->line[stream->length] = 0;
    }
}

static void stop_capture(capture *stream)
{
    if (stream->descriptor >= 0)
        close(stream->descriptor);
    stream->descriptor = -1;
}

/* Whether anything happened within the time. */
static bool read_streams(capture *streams, int milliseconds)
{
    struct pollfd waits[STREAMS] = {{streams[OUTPUT].descriptor, POLLIN, 0},
                                    {streams[ERRORS].descriptor, POLLIN, 0}};

    if (poll(waits, STREAMS, milliseconds) <= 0)
        return false;
    for (size_t i = 0; i < STREAMS; i++) {
        char block[1 << 16];
        const ssize_t size = waits[i].revents ? read(waits[i].fd, block, sizeof block) : 0;

        for (ssize_t at = 0; at < size; at++)
            take_character(&streams[i], block[at]);
        if (waits[i].revents && size <= 0)
            stop_capture(&streams[i]);
    }
    return true;
}

/* It goes by the program's end and not by that of its streams, which a process that it left behind
 * may hold open. Gives the status as waitpid does. */
static int await(pid_t child, capture *streams)
{
    enum { LAST_READS = 16 }; /* enough for the largest pipe */
    bool told_to_stop = false;
    int status = 0;

    while (waitpid(child, &status, WNOHANG) == 0) {
        if (cli_stop_signal() && !told_to_stop)
            told_to_stop = kill(child, SIGTERM) == 0;
        read_streams(streams, streams[OUTPUT].descriptor < 0 ? 1 : 20);
    }
    for (int i = 0; i < LAST_READS && read_streams(streams, 0); i++)
        continue;
    return status;
}

/* These three give 0 or an errno. */
static int redirect(posix_spawn_file_actions_t *actions, int target, capture *stream, int *writer)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    stream->descriptor = ends[0];
    *writer = ends[1];
    return posix_spawn_file_actions_adddup2(actions, *writer, target);
}

static int spawn(char *const *words, const posix_spawn_file_actions_t *actions, pid_t *child)
{
    posix_spawnattr_t attributes;
    sigset_t ignored_here;

    sigemptyset(&ignored_here);
    sigaddset(&ignored_here, SIGXFSZ);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored_here);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

    const int failure = posix_spawnp(child, words[0], actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static int start(const cli_metric *metric, capture *streams, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    int writers[STREAMS] = {-1, -1};

    posix_spawn_file_actions_init(&actions);
    int failure = redirect(&actions, STDOUT_FILENO, &streams[OUTPUT], &writers[OUTPUT]);
    if (!failure && !metric->shows_errors)
        failure = redirect(&actions, STDERR_FILENO, &streams[ERRORS], &writers[ERRORS]);
    if (!failure)
        failure =
            posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!failure)
        failure = spawn(metric->words, &actions, child);
    posix_spawn_file_actions_destroy(&actions);
    for (size_t i = 0; i < STREAMS; i++)
        if (writers[i] >= 0)
            close(writers[i]);
    return failure;
}

static ptq_status cannot_start(const cli_metric *metric, int cause, ptq_metric_result *result)
{
    snprintf(result->message, sizeof result->message,
             "cannot run '%.300s': %s; give --metric a program, or a script after its interpreter, "
             "as in 'python3 score.py'",
             metric->words[0], strerror(cause));
    return cause == ENOMEM || cause == EAGAIN || cause == EMFILE ? PTQ_ERR_MEMORY : PTQ_ERR_DATA;
}

static ptq_status failed(const cli_metric *metric, int status, const capture *streams,
                         ptq_metric_result *result)
{
    const char *last = streams[streams[ERRORS].length ? ERRORS : OUTPUT].line;

    snprintf(result->message, sizeof result->message, "'%.300s' %s %d%s%s%s%s", metric->command,
             WIFEXITED(status) ? "ended with status" : "was killed by signal",
             WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), *last ? " (" : "", last,
             *last ? ")" : "", streams[ERRORS].length ? "; --verbose shows all of its errors" : "");
    return PTQ_ERR_DATA;
}

static ptq_status read_number(const cli_metric *metric, const capture *output,
                              ptq_metric_result *result)
{
    char *end;

    result->value = strtod(output->line, &end);
    if (end > output->line && !end[strspn(end, " \t")] && output->length < LONGEST_LINE)
        return PTQ_OK;
    snprintf(result->message, sizeof result->message,
             "'%.300s' printed %s%s%s; have it print only a number on its last line, such as 0.93",
             metric->command, output->length ? "'" : "nothing", output->line,
             output->length ? "', which is no number" : "");
    return PTQ_ERR_DATA;
}

static ptq_status run_command(void *user, const ptq_metric_input *input, ptq_metric_result *result)
{
    const cli_metric *metric = user;
    capture streams[STREAMS] = {{.descriptor = -1}, {.descriptor = -1}};
    pid_t child;

    cli_progress_clear(metric->progress);
    metric->words[metric->count] = (char *)input->file;

    const int failure = start(metric, streams, &child);
    const int status = failure ? 0 : await(child, streams);
    for (size_t i = 0; i < STREAMS; i++)
        stop_capture(&streams[i]);
    if (cli_stop_signal())
        return PTQ_ERR_CANCELLED;
    if (failure)
        return cannot_start(metric, failure, result);
    return status ? failed(metric, status, streams, result)
                  : read_number(metric, &streams[OUTPUT], result);
}

ptq_status cli_metric_attach(cli_metric *metric, ptq_context *context)
{
    metric->text = strdup(metric->command);
    metric->words = (char **)calloc(strlen(metric->command) / 2 + 3, sizeof *metric->words);
    if (!metric->text || !metric->words ||
        ptq_context_set_metric(context, run_command, metric, PTQ_METRIC_FILE) != PTQ_OK) {
        cli_complain("out of memory");
        return PTQ_ERR_MEMORY;
    }
    if (!cli_split_words(metric->text, metric->words, &metric->count) || !metric->count) {
        cli_complain("--metric takes a program and its arguments, with every quote closed, not: %s",
                     metric->command);
        return PTQ_ERR_USAGE;
    }
    /* Where the parent left it ignored, a program's status would be lost. */
    signal(SIGCHLD, SIG_DFL);
    return PTQ_OK;
}

void cli_metric_free(cli_metric *metric)
{
    free(metric->text);
    free((void *)metric->words);
}
