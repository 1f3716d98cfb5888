#include "base/lookalike.h"

#include <string.h>
#include <strings.h>

typedef struct signature {
    size_t offset;
    const char *bytes, *verdict;
} signature;

#define PAGE "an HTML page or a server's error message; download the raw file"
#define PICKLE "a Python pickle, such as a PyTorch checkpoint"

/* These are text, in any case and after any blanks. */
static const signature downloads[] = {
    {0, "version https://git-lfs", "a Git LFS pointer, not the file itself; run 'git lfs pull'"},
    {0, "<!DOCTYPE", PAGE},
    {0, "<html", PAGE},
    {0, "<head", PAGE},
    {0, "<?xml", PAGE},
    {0, "{\"error\"", PAGE},
    {0, "404: Not Found", PAGE},
    {0, "Entry not found", PAGE},
    {0, "Invalid username or password", PAGE},
};

static const signature formats[] = {
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or a spreadsheet"},
    {0, "\x80\x02", PICKLE},
    {0, "\x80\x03", PICKLE},
    {0, "\x80\x04", PICKLE},
    {0, "\x80\x05", PICKLE},
    {0, "\x1f\x8b", "a gzip file"},
    {257, "ustar", "a tar archive"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\xff\xd8\xff", "a JPEG image"},
    {0, "\x89PNG", "a PNG image"},
    {0, "GIF8", "a GIF image"},
    {8, "WEBP", "a WebP image"},
    {4, "ftyp", "a HEIC or AVIF image, or a video"},
    {0, "<", "an HTML page"},
};

static ptq_bytes after_blanks(ptq_bytes file)
{
    while (file.size && file.data[0] && strchr(" \t\r\n\xef\xbb\xbf", file.data[0]))
        file = (ptq_bytes){file.data + 1, file.size - 1};
    return file;
}

ptq_status ptq_refuse_failed_download(ptq_bytes file, ptq_status blame, ptq_error *err)
{
    const ptq_bytes text = after_blanks(file);

    if (!file.size)
        return ptq_fail(err, blame, "the file is empty; download or export it again");
    for (const signature *known = downloads; known < downloads + PTQ_COUNT(downloads); known++)
        if (text.size >= strlen(known->bytes) &&
            strncasecmp((const char *)text.data, known->bytes, strlen(known->bytes)) == 0)
            return ptq_fail(err, blame, "it is %s", known->verdict);
    return PTQ_OK;
}

const char *ptq_lookalike(ptq_bytes file)
{
    for (const signature *known = formats; known < formats + PTQ_COUNT(formats); known++)
        if (file.size >= known->offset + strlen(known->bytes) &&
            memcmp(file.data + known->offset, known->bytes, strlen(known->bytes)) == 0)
            return known->verdict;
    return NULL;
}
