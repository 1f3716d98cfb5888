#include "base/files/temporary.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *ptq_scratch_folder(void)
{
    const char *chosen = getenv("TMPDIR");

    return chosen && *chosen ? chosen : "/tmp";
}

ptq_status ptq_temporary_failure(ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_IO,
                    "cannot write a temporary file in %s: %s; set TMPDIR to a folder with room",
                    ptq_scratch_folder(), strerror(errno));
}

ptq_status ptq_temporary_open(int *descriptor, ptq_error *err)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/ptq-XXXXXX", ptq_scratch_folder());
    *descriptor = mkostemp(path, O_CLOEXEC);
    if (*descriptor < 0)
        return ptq_temporary_failure(err);
    unlink(path);
    return PTQ_OK;
}

ptq_status ptq_temporary_append(int descriptor, const void *data, size_t size, ptq_error *err)
{
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(descriptor, (const char *)data + done, size - done);

        if (written < 0)
            return ptq_temporary_failure(err);
        done += (size_t)written;
    }
    return PTQ_OK;
}
