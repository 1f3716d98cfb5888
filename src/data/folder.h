/* The files of a folder, in the byte order of their names. Hidden ones are left out: they include
 * the "._name.npy" that macOS leaves beside each copy. */
#ifndef PTQ_DATA_FOLDER_H
#define PTQ_DATA_FOLDER_H

#include "base/files/paths.h"

typedef struct ptq_folder {
    ptq_paths files;
    ptq_paths subfolders; /* of the folder itself */
    size_t prefix;        /* how much of each path is the folder's, with its slash */
} ptq_folder;

/* With `deep`, the files of a subfolder come where its name does. Links are followed, but not in
 * cycles. A path that is not a folder gives itself, not copied, as the only file. */
ptq_status ptq_folder_list(const char *path, bool deep, ptq_arena *arena, ptq_folder *folder,
                           ptq_error *err);

size_t ptq_folder_count(const ptq_folder *folder, bool (*is_wanted)(const char *path));

bool ptq_is_folder(const char *path);

/* By the extension, in any case. */
bool ptq_is_array_path(const char *path);
bool ptq_is_audio_path(const char *path);
bool ptq_is_image_path(const char *path);

#endif
