/* Preloaded into weft, to make the system misbehave as a cluster's file system may.
 *
 * FAULT is a list of words. `read-error` fails reads of files whose path holds FAULT_PATH with
 * FAULT_ERRNO, and `list-error` fails the listing of such folders. `local-flock` grants every
 * flock. `kill` ends the process at its FAULT_COUNT'th renaming or removal of such a path.
 * `disk-full` fails writes at an offset. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
#define REPLACES(name) __typeof__(name) faulty_##name __asm__(#name)

REPLACES(pread);
REPLACES(pwrite);
REPLACES(readdir);
REPLACES(flock);
REPLACES(rename);
REPLACES(unlink);

static const char *setting(const char *name) {
    const char *text = getenv(name);
    return text ? text : "";
}

static bool strikes(const char *fault, const char *path) {
    return strstr(setting("FAULT"), fault) && strstr(path, setting("FAULT_PATH"));
}

static bool fails(const char *fault, int descriptor) {
    char link[32], path[4096] = "";
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) < 0 || !strikes(fault, path))
        return false;
    errno = (int)strtol(setting("FAULT_ERRNO"), NULL, 10);
    return true;
}

ssize_t faulty_pread(int descriptor, void *data, size_t size, off_t offset) {
    return fails("read-error", descriptor) ? -1 : REAL(pread)(descriptor, data, size, offset);
}

ssize_t faulty_pwrite(int descriptor, const void *data, size_t size, off_t offset) {
    return fails("disk-full", descriptor) ? -1 : REAL(pwrite)(descriptor, data, size, offset);
}

struct dirent *faulty_readdir(DIR *listing) {
    return fails("list-error", dirfd(listing)) ? NULL : REAL(readdir)(listing);
}

int faulty_flock(int descriptor, int operation) {
    return strikes("local-flock", "") ? 0 : REAL(flock)(descriptor, operation);
}

static void count_change(const char *path) {
    static long changes;
    if (strikes("kill", path) && ++changes == strtol(setting("FAULT_COUNT"), NULL, 10))
        (void)raise(SIGKILL);
}

int faulty_rename(const char *from, const char *to) {
    count_change(to);
    return REAL(rename)(from, to);
}

int faulty_unlink(const char *path) {
    if (!access(path, F_OK))
        count_change(path);
    return REAL(unlink)(path);
}
