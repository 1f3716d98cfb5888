/* The `quantize` command. It sees the library through its public headers alone. */
#include "commands.h"
#include "terminal.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static cli_exit serve(int argc, char **argv, ptq_context *context, cli_arguments *arguments)
{
    if (!context || !arguments->files || !arguments->settings) {
        cli_complain("out of memory");
        return EXIT_SYSTEM_FAILED;
    }
    if (!cli_parse(argc, argv, arguments))
        return EXIT_BAD_INPUT;
    if (arguments->flags[FLAG_HELP])
        cli_print_help(arguments->command);
    else if (arguments->flags[FLAG_VERSION])
        printf("quantize %s\n", ptq_version());
    else
        return cli_execute(context, arguments);
    return EXIT_DONE;
}

int main(int argc, char **argv)
{
    ptq_context *context = ptq_context_create();
    cli_arguments arguments = {
        .files = (const char **)calloc((size_t)argc, sizeof *arguments.files),
        .settings = calloc((size_t)argc, sizeof *arguments.settings),
    };
    cli_exit outcome = serve(argc, argv, context, &arguments);

    if (fflush(stdout) != 0 || ferror(stdout)) {
        cli_complain("cannot write to standard output: %s", strerror(errno));
        outcome = EXIT_SYSTEM_FAILED;
    }
    ptq_context_free(context);
    free((void *)arguments.files);
    free(arguments.settings);
    /* Ending by the signal itself tells a shell to stop its script too. */
    if (cli_stop_signal())
        raise(cli_stop_signal());
    return (int)outcome;
}
