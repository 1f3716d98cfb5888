#include "plan/weight_cache.h"

#include "base/files/mapping.h"
#include "base/files/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "weights"

/* A matrix's part of the file starts with this, and its tensors and the biases follow. */
typedef struct header {
    ptq_digest digest; /* of the key, the number and all that comes after this */
    uint64_t size;     /* of the part */
    double sqnr_db;
    uint64_t underdetermined;
} header;

/* Gives the size of the part, and with its `content` points the entry into that. */
static size_t place(ptq_cached_matrix *entry, const uint8_t *content, bool mapped)
{
    const size_t size =
        PTQ_ALIGNMENT +
        ptq_qmatrix_place(&entry->matrix, content ? content + PTQ_ALIGNMENT : NULL, mapped);

    entry->biases = content ? (float *)(content + size) : NULL;
    return size + entry->bias_count * sizeof(float);
}

static ptq_digest digest_of(const ptq_weight_cache *cache, size_t number, ptq_bytes part,
                            bool mapped)
{
    ptq_digest digest = cache->key;

    ptq_digest_add_number(&digest, cache->pass << 32 | number);
    ptq_digest_add_file(&digest, (ptq_bytes){part.data + sizeof digest, part.size - sizeof digest},
                        mapped);
    return digest;
}

static ptq_status cannot_write(const char *path, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_IO, "%s: cannot write it: %s; check the space and the permissions",
                    path, strerror(errno));
}

static ptq_status open_file(ptq_weight_cache *cache, ptq_error *err)
{
    const char *path = ptq_arena_printf(&cache->arena, "%s/" FILE_NAME, cache->folder);
    struct stat status;

    PTQ_TRY_MEMORY(path, err);
    /* Writing in place must not reach another file through a link. */
    if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1)
        PTQ_TRY(ptq_file_replace(path, "", 0, err));
    cache->file.descriptor = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (cache->file.descriptor < 0)
        return cannot_write(path, err);
    cache->file.path = path;
    if (flock(cache->file.descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return ptq_fail(err, PTQ_ERR_IO,
                        "%s: another job writes here too; give each its own output", path);
    if (fstat(cache->file.descriptor, &status) != 0)
        return cannot_write(path, err);
    cache->earlier_size = (uint64_t)status.st_size;
    return PTQ_OK;
}

static ptq_status add_part(ptq_weight_cache *cache, size_t size, ptq_file_part *part,
                           ptq_error *err)
{
    if (!cache->file.path)
        PTQ_TRY(open_file(cache, err));
    return ptq_growing_file_add(&cache->file, size, &cache->arena, part, err);
}

static ptq_status find_part(ptq_weight_cache *cache, ptq_cached_matrix entry, ptq_file_part *part,
                            ptq_error *err)
{
    const size_t size = place(&entry, NULL, false);

    while (cache->slots.count <= entry.number)
        PTQ_PUSH(cache->slots, &cache->arena, err, (ptq_cache_slot){0});

    ptq_cache_slot *slot = &cache->slots.items[entry.number];
    if (slot->pass != cache->pass || slot->part.bytes.size != size)
        PTQ_TRY(add_part(cache, size, &slot->part, err));
    slot->pass = cache->pass;
    *part = slot->part;
    return PTQ_OK;
}

ptq_status ptq_weight_cache_write(const ptq_weight_cache *cache, uint64_t offset, ptq_bytes content,
                                  ptq_error *err)
{
    return ptq_growing_file_write(&cache->file, offset, content)
               ? PTQ_OK
               : cannot_write(cache->file.path, err);
}

ptq_status ptq_weight_cache_reserve(ptq_weight_cache *cache, ptq_tensor *weights, uint64_t *offset,
                                    ptq_error *err)
{
    ptq_file_part part;

    PTQ_TRY(add_part(cache, ptq_tensor_bytes(weights), &part, err));
    weights->data = (void *)part.bytes.data;
    weights->mapped = true;
    *offset = part.offset;
    return PTQ_OK;
}

ptq_status ptq_weight_cache_spill(ptq_weight_cache *cache, ptq_tensor *weights, ptq_error *err)
{
    const ptq_bytes content = {weights->data, ptq_tensor_bytes(weights)};
    uint64_t offset;

    PTQ_TRY(ptq_weight_cache_reserve(cache, weights, &offset, err));
    return ptq_weight_cache_write(cache, offset, content, err);
}

ptq_status ptq_cached_matrix_alloc(ptq_cached_matrix *entry, ptq_arena *arena, ptq_error *err)
{
    uint8_t *content;

    PTQ_NEW(content, arena, place(entry, NULL, false), err);
    place(entry, content, false);
    return PTQ_OK;
}

ptq_status ptq_weight_cache_store(ptq_weight_cache *cache, ptq_cached_matrix *entry, ptq_error *err)
{
    uint8_t *content = (uint8_t *)entry->matrix.codes.data - PTQ_ALIGNMENT;
    header *head = (header *)content;
    ptq_file_part part;

    PTQ_TRY(find_part(cache, *entry, &part, err));
    head->size = part.bytes.size;
    head->sqnr_db = entry->matrix.sqnr_db;
    head->underdetermined = entry->underdetermined;
    head->digest = digest_of(cache, entry->number, (ptq_bytes){content, part.bytes.size}, false);
    PTQ_TRY(ptq_weight_cache_write(cache, part.offset, (ptq_bytes){content, part.bytes.size}, err));
    place(entry, part.bytes.data, true);
    return PTQ_OK;
}

ptq_status ptq_weight_cache_load(ptq_weight_cache *cache, ptq_cached_matrix *entry, bool *found,
                                 ptq_error *err)
{
    ptq_file_part part;
    header head;

    *found = false;
    PTQ_TRY(find_part(cache, *entry, &part, err));
    if (part.offset + part.bytes.size > cache->earlier_size)
        return PTQ_OK;
    memcpy(&head, part.bytes.data, sizeof head);
    *found = head.size == part.bytes.size &&
             ptq_digest_equal(head.digest, digest_of(cache, entry->number, part.bytes, true));
    ptq_file_release(part.bytes);
    if (*found) {
        place(entry, part.bytes.data, true);
        entry->matrix.sqnr_db = head.sqnr_db;
        entry->underdetermined = head.underdetermined;
        cache->resumed++;
    }
    return PTQ_OK;
}

/* A killed run may have left the file in its staging folder. */
static void remove_files(const char *path)
{
    DIR *folder = opendir(path);

    if (!folder)
        return;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        char inner[PATH_MAX];

        if (strcmp(entry->d_name, FILE_NAME) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
        else if (fnmatch(".ptq-*", entry->d_name, 0) == 0 && entry->d_type != DT_LNK &&
                 snprintf(inner, sizeof inner, "%s/%s", path, entry->d_name) < PATH_MAX)
            remove_files(inner);
    }
    closedir(folder);
    rmdir(path);
}

void ptq_weight_cache_close(ptq_weight_cache *cache, bool spares)
{
    ptq_growing_file_close(&cache->file);
    if (cache->folder && !spares)
        remove_files(cache->folder);
    ptq_arena_free(&cache->arena);
    *cache = (ptq_weight_cache){0};
}
