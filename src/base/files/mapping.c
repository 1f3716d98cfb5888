#include "base/files/mapping.h"

#include "base/sanitizer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t rest_of_page(size_t size)
{
    return ptq_round_up(size, (size_t)sysconf(_SC_PAGESIZE)) - size;
}

/* Reading one byte may bring in all that shares a page table with it. So releasing goes by such
 * spans too, and a mapping has one to spare on either side, where that does no harm. */
enum { SPAN = 2 << 20 };

static const void *map_with_margins(int descriptor, uint64_t start, size_t size, int sharing)
{
    char *room = mmap(NULL, size + 2 * SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    /* NOLINTBEGIN(performance-no-int-to-ptr) */
    if (room == MAP_FAILED)
        return NULL;
    if (mmap(room + SPAN, size, PROT_READ, sharing | MAP_FIXED, descriptor, (off_t)start) !=
        MAP_FAILED)
        return room + SPAN;
    /* NOLINTEND(performance-no-int-to-ptr) */
    munmap(room, size + 2 * SPAN);
    return NULL;
}

static ptq_status cannot_map(const char *path, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_IO, "%s: cannot map it: %s", path, strerror(errno));
}

ptq_status ptq_file_map_range(int descriptor, const char *path, uint64_t start, size_t size,
                              ptq_bytes *range, ptq_error *err)
{
    const void *data = map_with_margins(descriptor, start, size, MAP_SHARED);

    if (!data)
        return cannot_map(path, err);
    *range = (ptq_bytes){data, size};
    return PTQ_OK;
}

static ptq_status map_whole(int descriptor, const char *path, ptq_status blame, ptq_bytes *file,
                            ptq_error *err)
{
    static const uint8_t nothing[1];
    struct stat status;

    if (fstat(descriptor, &status) != 0)
        return ptq_fail(err, PTQ_ERR_IO, "%s: cannot read it: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return ptq_fail(err, blame, "%s: it is %s; give the path of a file", path,
                        S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");

    const size_t size = (size_t)status.st_size;
    const void *data = size ? map_with_margins(descriptor, 0, size, MAP_PRIVATE) : nothing;
    if (!data)
        return cannot_map(path, err);
    *file = (ptq_bytes){data, size};
    PTQ_FORBID(file->data + size, rest_of_page(size));
    return PTQ_OK;
}

ptq_status ptq_file_map(const char *path, ptq_status blame, ptq_bytes *file, ptq_error *err)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (descriptor < 0)
        return ptq_fail(err, blame, "%s: cannot open it: %s; check the path", path,
                        strerror(errno));
    const ptq_status status = map_whole(descriptor, path, blame, file, err);
    close(descriptor);
    return status;
}

void ptq_file_unmap(ptq_bytes *file)
{
    if (file->size) {
        PTQ_ALLOW(file->data, file->size + rest_of_page(file->size));
        munmap((void *)(file->data - SPAN), file->size + 2 * SPAN);
    }
    *file = (ptq_bytes){0};
}

void ptq_file_release(ptq_bytes part)
{
    const size_t before = (uintptr_t)part.data % SPAN;

    if (part.size)
        madvise((void *)(part.data - before), ptq_round_up(before + part.size, SPAN),
                MADV_DONTNEED);
}

ptq_bytes ptq_after_byte_order_mark(ptq_bytes text)
{
    const bool marked =
        text.size >= 3 && text.data[0] == 0xef && text.data[1] == 0xbb && text.data[2] == 0xbf;

    return marked ? (ptq_bytes){text.data + 3, text.size - 3} : text;
}
