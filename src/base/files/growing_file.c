#include "base/files/growing_file.h"

#include "base/files/mapping.h"

#include <unistd.h>

/* It reaches beyond the end of the file, for the parts to come. */
static ptq_status map_from(ptq_growing_file *file, uint64_t offset, size_t size, ptq_arena *arena,
                           ptq_error *err)
{
    enum { LEAST_ROOM = 1 << 20 };
    const uint64_t start = offset - offset % (uint64_t)sysconf(_SC_PAGESIZE);
    const size_t room = PTQ_MAX(offset / 8, (uint64_t)LEAST_ROOM);

    PTQ_PUSH(file->mappings, arena, err, (ptq_bytes){0});
    file->last_mapping_start = start;
    return ptq_file_map_range(file->descriptor, file->path, start, offset - start + size + room,
                              &file->mappings.items[file->mappings.count - 1], err);
}

ptq_status ptq_growing_file_add(ptq_growing_file *file, size_t size, ptq_arena *arena,
                                ptq_file_part *part, ptq_error *err)
{
    const uint64_t offset = ptq_round_up(file->end, PTQ_ALIGNMENT);

    if (!file->mappings.count ||
        offset + size >
            file->last_mapping_start + file->mappings.items[file->mappings.count - 1].size)
        PTQ_TRY(map_from(file, offset, size, arena, err));

    const ptq_bytes last = file->mappings.items[file->mappings.count - 1];
    *part = (ptq_file_part){offset, {last.data + (offset - file->last_mapping_start), size}};
    file->end = offset + size;
    return PTQ_OK;
}

bool ptq_growing_file_write(const ptq_growing_file *file, uint64_t offset, ptq_bytes content)
{
    for (size_t done = 0; done < content.size;) {
        const ssize_t written = pwrite(file->descriptor, content.data + done, content.size - done,
                                       (off_t)(offset + done));

        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

void ptq_growing_file_close(ptq_growing_file *file)
{
    for (size_t i = 0; i < file->mappings.count; i++)
        ptq_file_unmap(&file->mappings.items[i]);
    if (file->path)
        close(file->descriptor);
    *file = (ptq_growing_file){0};
}
