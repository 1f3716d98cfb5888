#include "terminal.h"

#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

static atomic_int stop_signal;

void cli_print_escaped(FILE *stream, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < 0x20 || *at == 0x7f)
            fprintf(stream, "\\x%02x", *at);
        else if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f)
            fprintf(stream, "\\u%04x", *++at);
        else
            fputc(*at, stream);
    }
}

void cli_complain(const char *format, ...)
{
    char message[8192];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fflush(stdout);
    fputs("quantize: ", stderr);
    cli_print_escaped(stderr, message);
    fputc('\n', stderr);
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

typedef struct phrase {
    char text[64];
} phrase;

/* No finer than an estimate deserves, so that the text seldom changes. */
static phrase time_left(double seconds)
{
    const long whole = (long)(seconds + 0.999), fives = 5 * (long)(seconds / 300 + 0.5);
    phrase left = {""};

    if (seconds >= 3570)
        snprintf(left.text, sizeof left.text, ", about %ld h %ld min left", fives / 60, fives % 60);
    else if (seconds > 55)
        snprintf(left.text, sizeof left.text, ", about %ld min left", (whole + 29) / 60);
    else if (seconds > 0)
        snprintf(left.text, sizeof left.text, ", about %ld s left",
                 whole > 10 ? (whole + 4) / 5 * 5 : whole);
    return left;
}

static phrase time_so_far(double seconds)
{
    const long whole = (long)seconds;
    phrase so_far;

    if (whole < 3600)
        snprintf(so_far.text, sizeof so_far.text, ", %ld:%02ld so far", whole / 60, whole % 60);
    else
        snprintf(so_far.text, sizeof so_far.text, ", %ld:%02ld:%02ld so far", whole / 3600,
                 whole / 60 % 60, whole % 60);
    return so_far;
}

/* What stands between the stage and its times. */
static phrase steps(const cli_progress *progress)
{
    static const char full[] = "####################", empty[] = "....................";
    const int length = sizeof full - 1;
    phrase count = {""};

    if (!*progress->stage)
        return count;

    const int filled = (int)(length * (double)progress->done / (double)progress->total);
    if (progress->style == PROGRESS_BAR)
        snprintf(count.text, sizeof count.text, " [%.*s%.*s] %zu/%zu", filled, full,
                 length - filled, empty, progress->done, progress->total);
    else
        snprintf(count.text, sizeof count.text, ": %zu/%zu", progress->done, progress->total);
    return count;
}

static void show(cli_progress *progress, double time, double left)
{
    struct winsize window = {0};
    phrase job = {""};
    char line[5 * sizeof(phrase)];

    if (progress->jobs > 1)
        snprintf(job.text, sizeof job.text, "job %zu/%zu, ", progress->job, progress->jobs);
    snprintf(line, sizeof line, "%s%s%s%s%s", job.text,
             *progress->stage ? progress->stage : "working", steps(progress).text,
             time_left(left).text, time_so_far(time - progress->started).text);
    progress->shown = time;
    progress->step_is_shown = true;
    if (progress->style == PROGRESS_LINES) {
        fprintf(stderr, "%s\n", line);
        return;
    }
    /* A line that wraps cannot be redrawn. */
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : 79, line);
    progress->bar_visible = true;
}

/* A bar shows each stage at once, and a log only that a long job goes on. It repeats a step just
 * often enough that CI does not take the job for dead. */
static double seconds_between_showings(const cli_progress *progress)
{
    if (progress->style == PROGRESS_LINES)
        return !*progress->stage ? INFINITY : progress->step_is_shown ? 300 : 10;
    if (progress->step_is_shown || !*progress->stage)
        return 1;
    return progress->done ? 0.1 : 0;
}

static void refresh(cli_progress *progress, double time)
{
    const double left = *progress->stage ? ptq_estimator_update(progress->estimator, time,
                                                                progress->done, progress->total)
                                         : -1;

    if (time - progress->shown >= seconds_between_showings(progress))
        show(progress, time, left);
}

static void take_step(cli_progress *progress, const char *stage, size_t done, size_t total)
{
    const double time = now();

    if (done >= total) {
        cli_progress_clear(progress);
        return;
    }
    if (done == 0)
        ptq_estimator_start(progress->estimator, time);
    snprintf(progress->stage, sizeof progress->stage, "%s", stage);
    progress->done = done;
    progress->total = total;
    progress->step_is_shown = false;
    refresh(progress, time);
}

static bool on_progress(void *user, const char *stage, size_t done, size_t total)
{
    cli_progress *progress = user;

    if (progress->style != PROGRESS_HIDDEN)
        take_step(progress, stage, done, total);
    return !stop_signal;
}

/* It is asked within a long step too, so the time goes on counting down. */
static bool on_poll(void *user)
{
    enum { POLLS_FOR_A_REFRESH = 8 }; /* of up to 50 a second */
    cli_progress *progress = user;

    if (progress->style != PROGRESS_HIDDEN && ++progress->polls % POLLS_FOR_A_REFRESH == 0)
        refresh(progress, now());
    return stop_signal;
}

static void on_signal(int number)
{
    stop_signal = number;
}

/* A second signal ends the process at once. One that the parent ignores, as nohup does, stays
 * ignored. */
static void catch_signal(int number)
{
    const struct sigaction action = {.sa_handler = on_signal,
                                     .sa_flags = SA_RESTART | SA_RESETHAND};
    struct sigaction before;

    if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(number, &action, NULL);
}

void cli_progress_attach(cli_progress *progress, ptq_context *context, bool quiet)
{
    const char *terminal = getenv("TERM");
    const bool redraws = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);

    *progress = (cli_progress){.style = redraws ? PROGRESS_BAR : PROGRESS_LINES,
                               .estimator = ptq_estimator_create()};
    progress->started = progress->shown = now();
    if (quiet)
        progress->style = PROGRESS_HIDDEN;
    ptq_context_set_progress(context, on_progress, progress);
    ptq_context_set_cancel(context, on_poll, progress);
    catch_signal(SIGINT);
    catch_signal(SIGTERM);
    catch_signal(SIGHUP);
    /* Passing the limit on file sizes then fails the write, which is reported and cleaned up. */
    signal(SIGXFSZ, SIG_IGN);
}

void cli_progress_free(cli_progress *progress)
{
    ptq_estimator_free(progress->estimator);
}

void cli_progress_clear(cli_progress *progress)
{
    if (progress->bar_visible)
        fputs("\r\033[K", stderr);
    progress->bar_visible = false;
    progress->stage[0] = 0;
}

int cli_stop_signal(void)
{
    return stop_signal;
}
