/* Reading files and replacing them atomically, on POSIX. */
#include "core/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/mapping.h"

weft_status weft_file_map(weft_arena *arena, const char *path, weft_bytes *bytes) {
    weft_mapping *mapping;
    WEFT_TRY(weft_mapping_open(arena, path, &mapping));
    *bytes = mapping->bytes;
    return NULL;
}

static void advise(const void *mapped, size_t size, int advice) {
    size_t into_page = (uintptr_t)mapped % (size_t)sysconf(_SC_PAGESIZE);
    (void)madvise((char *)mapped - into_page, size + into_page, advice); /* only advice */
}

void weft_file_forget(const void *mapped, size_t size) {
    advise(mapped, size, MADV_DONTNEED);
}

void weft_file_expect(const void *mapped, size_t size) {
    advise(mapped, size, MADV_WILLNEED);
}

static void close_file(void *file) {
    close(((weft_open_file *)file)->descriptor);
}

static weft_status cannot_read(const char *path) {
    bool absent = errno == ENOENT || errno == ENOTDIR || errno == EISDIR;
    return weft_surely_error(
        weft_error_new(absent ? WEFT_REFUSED : WEFT_FAILED, "%s: %s", path, strerror(errno)));
}

weft_status weft_file_open(weft_arena *arena, const char *path, weft_open_file **file) {
    WEFT_TRY_NEW(arena, *file, 1);
    /* A pipe must not block. */
    **file = (weft_open_file){path, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if ((*file)->descriptor < 0)
        return cannot_read(path);
    return weft_arena_defer(arena, close_file, *file);
}

weft_status weft_file_read(const weft_open_file *file, int64_t offset, void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(file->descriptor, (char *)data + done, size - done, offset + (int64_t)done);
        if (got == 0)
            return weft_refuse("%s: ends too soon for %zu bytes at offset %" PRId64, file->path,
                               size, offset);
        if (got < 0 && errno != EINTR)
            return cannot_read(file->path);
        done += got > 0 ? (size_t)got : 0;
    }
    return NULL;
}

weft_status weft_file_read_all(weft_arena *arena, const char *path, weft_bytes *bytes) {
    weft_open_file *file;
    struct stat facts;
    uint8_t *data;
    WEFT_TRY(weft_file_open(arena, path, &file));
    if (fstat(file->descriptor, &facts))
        return cannot_read(path);
    WEFT_TRY_NEW(arena, data, facts.st_size);
    *bytes = (weft_bytes){data, (size_t)facts.st_size};
    return weft_file_read(file, 0, data, bytes->size);
}

typedef struct descriptor_path {
    char text[32];
} descriptor_path;

static descriptor_path path_of(int descriptor) {
    descriptor_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

weft_status weft_file_in_memory(weft_arena *arena, weft_bytes bytes, const char **path) {
    weft_open_file *file;
    WEFT_TRY_NEW(arena, file, 1);
    file->descriptor = memfd_create("weft", MFD_CLOEXEC);
    if (file->descriptor < 0)
        return weft_fail("cannot make a file in memory: %s", strerror(errno));
    WEFT_TRY(weft_arena_defer(arena, close_file, file));
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = write(file->descriptor, bytes.data + done, bytes.size - done);
        if (written < 0)
            return weft_fail("cannot copy %zu bytes: %s", bytes.size, strerror(errno));
        done += (size_t)written;
    }
    WEFT_TRY_POINTER(*path = weft_arena_string(arena, path_of(file->descriptor).text));
    return NULL;
}

weft_status weft_make_folders(weft_arena *arena, const char *folder) {
    char *path = weft_arena_printf(arena, "%s/", folder);
    WEFT_TRY_POINTER(path);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) && errno != EEXIST)
            return weft_refuse("cannot make the folder %s: %s", path, strerror(errno));
        *slash = '/';
    }
    return NULL;
}

weft_status weft_path_exists(const char *path, bool *exists) {
    *exists = access(path, F_OK) == 0;
    return *exists || errno == ENOENT || errno == ENOTDIR ? NULL : cannot_read(path);
}

weft_status weft_file_remove(const char *path) {
    if (unlink(path) && errno != ENOENT)
        return weft_fail("cannot remove %s: %s", path, strerror(errno));
    return NULL;
}

bool weft_same_file(const char *a, const char *b) {
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

struct weft_new_file {
    const char *path, *temporary, *folder;
    FILE *stream;
    bool nameless, committed;
};

static void discard(void *object) {
    weft_new_file *file = object;
    if (file->stream)
        (void)fclose(file->stream);
    if (!file->committed)
        unlink(file->temporary);
}

static weft_status cannot_write(const weft_new_file *file) {
    return weft_fail("cannot write %s: %s", file->path, strerror(errno));
}

/* A file without a name goes with its process, so a killed job leaves nothing behind. NULL where
 * the file system has no such files, or the file could not be given its name later. */
static FILE *open_nameless(const weft_new_file *file) {
    if (unlink(file->temporary) && errno != ENOENT)
        return NULL;
    int descriptor = open(file->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return NULL;
    FILE *stream = access(path_of(descriptor).text, F_OK) ? NULL : fdopen(descriptor, "w+b");
    if (!stream)
        close(descriptor);
    return stream;
}

weft_status weft_file_create(weft_arena *arena, const char *path, weft_new_file **file) {
    weft_new_file *made;
    WEFT_TRY_NEW(arena, made, 1);
    char *folder = weft_arena_string(arena, path);
    made->path = weft_arena_string(arena, path);
    made->temporary = weft_arena_printf(arena, "%s.%ld.partial", path, (long)getpid());
    WEFT_TRY_POINTER(folder && made->path && made->temporary);
    made->folder = dirname(folder);
    made->stream = open_nameless(made);
    made->nameless = made->stream != NULL;
    if (!made->nameless)
        made->stream = fopen(made->temporary, "w+be");
    if (!made->stream)
        return cannot_write(made);
    *file = made;
    return weft_arena_defer(arena, discard, made);
}

weft_status weft_file_write(weft_new_file *file, const void *data, size_t size) {
    return size && fwrite(data, 1, size, file->stream) != size ? cannot_write(file) : NULL;
}

weft_status weft_file_reserve(weft_new_file *file, int64_t size) {
    int descriptor = fileno(file->stream);
    /* Not posix_fallocate, which writes to every block where the file system cannot reserve. */
    if (fallocate(descriptor, 0, 0, size) && (errno == ENOSPC || errno == EDQUOT))
        return weft_fail("cannot write %s, of %" PRId64 " bytes: %s", file->path, size,
                         strerror(errno));
    return ftruncate(descriptor, size) ? cannot_write(file) : NULL;
}

weft_status weft_file_write_at(weft_new_file *file, int64_t offset, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fileno(file->stream), (const char *)data + done, size - done,
                                 offset + (int64_t)done);
        if (written < 0 && errno != EINTR)
            return cannot_write(file);
        done += written > 0 ? (size_t)written : 0;
    }
    return NULL;
}

weft_status weft_file_read_back(weft_new_file *file, int64_t offset, void *data, size_t size) {
    weft_open_file opened = {file->path, fileno(file->stream)};
    return weft_recode(weft_file_read(&opened, offset, data, size), WEFT_FAILED);
}

bool weft_sync_path(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool synced = fsync(descriptor) == 0 || errno == EINVAL; /* some file systems cannot sync */
    return close(descriptor) == 0 && synced;
}

weft_status weft_file_commit(weft_new_file *file) {
    int descriptor = fileno(file->stream);
    if (fflush(file->stream) || (fsync(descriptor) && errno != EINVAL) ||
        (file->nameless &&
         linkat(AT_FDCWD, path_of(descriptor).text, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW)))
        return cannot_write(file);
    int closed = fclose(file->stream);
    file->stream = NULL;
    if (closed || rename(file->temporary, file->path))
        return cannot_write(file);
    file->committed = true;
    return weft_sync_path(file->folder) ? NULL : cannot_write(file);
}
