/* Mapping files, and the SIGBUS handler that guards them. The handler is installed only while a
 * file is mapped, and passes on every signal that is not about one. */
#include "core/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/checksum.h"

typedef struct guarded {
    weft_mapping mapping;
    void *start;
    size_t size;
    int descriptor; /* -1 if descriptors are scarce; the file is then checked by its path */
    struct statx opened;
    atomic_bool faulted;
    struct guarded *newer, *older;
} guarded;

/* A signal handler can reach nothing but a global, and can take no lock but a spinning one. */
static struct {
    atomic_flag lock;
    atomic_int faults;
    guarded *newest;
    bool installed;
    struct sigaction previous;
} guard = {.lock = ATOMIC_FLAG_INIT};

static void lock(void) {
    while (atomic_flag_test_and_set(&guard.lock))
        sched_yield();
}

static void unlock(void) {
    atomic_flag_clear(&guard.lock);
}

/* No mapping is read under the lock, so the thread that faults never holds it. */
static bool replace_with_zeros(const void *address) {
    lock();
    guarded *g = guard.newest;
    while (g && (uintptr_t)address - (uintptr_t)g->start >= g->size)
        g = g->older;
    if (g) {
        g->faulted = true;
        guard.faults++;
    }
    bool replaced = g && mmap(g->start, g->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                              -1, 0) != MAP_FAILED;
    unlock();
    return replaced;
}

static bool is_handler(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* Does what the system would have done without the guard. */
static void pass_on(int number, siginfo_t *info, void *context) {
    const struct sigaction *previous = &guard.previous;
    bool was_sent = info->si_code <= 0;
    if (previous->sa_handler == SIG_IGN && was_sent)
        return;
    if (!is_handler(previous) || (unsigned)previous->sa_flags & SA_RESETHAND)
        (void)signal(number, SIG_DFL);
    if (!is_handler(previous))
        (void)raise(number);
    else if (previous->sa_flags & SA_SIGINFO)
        previous->sa_sigaction(number, info, context);
    else
        previous->sa_handler(number);
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    int saved = errno;
    if (info->si_code != BUS_ADRERR || !replace_with_zeros(info->si_addr))
        pass_on(number, info, context);
    errno = saved;
}

/* A handler that the host has put over the guard stays. It may pass signals on to the guard, so
 * installing the guard over it again could make a circle. */
static void install_handler(void) {
    struct sigaction present,
        own = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    if (sigaction(SIGBUS, NULL, &present) || present.sa_sigaction == on_bus_error)
        return;
    if (guard.installed && is_handler(&present) && present.sa_handler != guard.previous.sa_handler)
        return;
    guard.previous = present;
    guard.installed = !sigaction(SIGBUS, &own, NULL);
}

static void remove_handler(void) {
    struct sigaction present;
    if (!sigaction(SIGBUS, NULL, &present) && present.sa_sigaction == on_bus_error)
        guard.installed = sigaction(SIGBUS, &guard.previous, NULL) != 0;
}

static void enlist(guarded *g) {
    lock();
    install_handler();
    g->older = guard.newest;
    if (g->older)
        g->older->newer = g;
    guard.newest = g;
    unlock();
}

static void delist(const guarded *g) {
    lock();
    *(g->newer ? &g->newer->older : &guard.newest) = g->older;
    if (g->older)
        g->older->newer = g->newer;
    if (!guard.newest)
        remove_handler();
    unlock();
}

static void release(void *object) {
    guarded *g = object;
    if (g->start) {
        delist(g);
        munmap(g->start, g->size);
    }
    if (g->descriptor >= 0)
        close(g->descriptor);
}

/* A network file system is made to ask its server, in place of what it remembers. */
static bool get_status(const guarded *g, bool by_path, struct statx *status) {
    return !statx(by_path ? AT_FDCWD : g->descriptor, by_path ? g->mapping.real_path : "",
                  AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, status);
}

/* A data set may have more files than a process may keep open. */
static bool can_spare(int descriptor) {
    struct rlimit limit;
    return descriptor < 512 && !getrlimit(RLIMIT_NOFILE, &limit) &&
           (rlim_t)descriptor < limit.rlim_cur / 4;
}

static weft_status map(weft_arena *arena, guarded *g) {
    /* A pipe must not block. */
    g->descriptor = open(g->mapping.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    WEFT_TRY(weft_arena_defer(arena, release, g));
    if (g->descriptor < 0 || !get_status(g, false, &g->opened))
        return weft_refuse("%s", strerror(errno));
    if (!S_ISREG(g->opened.stx_mode))
        return weft_refuse(S_ISDIR(g->opened.stx_mode) ? "is a folder, not a file"
                                                       : "is not a regular file");
    if (g->opened.stx_size == 0)
        return NULL;
    g->size = g->opened.stx_size;
    void *start = mmap(NULL, g->size, PROT_READ, MAP_PRIVATE, g->descriptor, 0);
    if (start == MAP_FAILED)
        return weft_refuse("cannot be mapped: %s", strerror(errno));
    g->start = start;
    g->mapping.bytes = (weft_bytes){start, g->size};
    enlist(g);
    return NULL;
}

weft_status weft_mapping_open(weft_arena *arena, const char *path, weft_mapping **mapping) {
    guarded *g;
    char real[PATH_MAX];
    WEFT_TRY_NEW(arena, g, 1);
    g->mapping = (weft_mapping){weft_arena_string(arena, path), .bytes = {(const uint8_t *)"", 0}};
    g->mapping.real_path = weft_arena_string(arena, realpath(path, real) ? real : path);
    WEFT_TRY_POINTER(g->mapping.path && g->mapping.real_path);
    WEFT_TRY(weft_within(map(arena, g), "%s", path));
    if (!can_spare(g->descriptor)) {
        close(g->descriptor);
        g->descriptor = -1;
    }
    struct statx_timestamp times[] = {g->opened.stx_mtime, g->opened.stx_ctime};
    g->mapping.stamp = weft_checksum(times, sizeof times, g->opened.stx_ino);
    *mapping = &g->mapping;
    return NULL;
}

static bool same_time(struct statx_timestamp a, struct statx_timestamp b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool same_file(const struct statx *a, const struct statx *b) {
    return a->stx_ino == b->stx_ino && a->stx_dev_major == b->stx_dev_major &&
           a->stx_dev_minor == b->stx_dev_minor;
}

weft_status weft_mapping_check(weft_mapping *mapping, bool *in_doubt) {
    guarded *g = (guarded *)mapping;
    struct statx now;
    if (!get_status(g, g->descriptor < 0, &now) || !same_file(&now, &g->opened))
        now = g->opened;
    if (now.stx_size < g->opened.stx_size)
        return weft_fail("%s has been cut short since it was opened, from %llu to %llu bytes",
                         mapping->path, g->opened.stx_size, now.stx_size);
    if (now.stx_size > g->opened.stx_size || !same_time(now.stx_mtime, g->opened.stx_mtime))
        return weft_fail("%s has been written to or touched since it was opened", mapping->path);
    if (g->faulted)
        return weft_fail("%s could not be read: its disk or its server failed, or it was cut short "
                         "for a while",
                         mapping->path);
    if (in_doubt) {
        *in_doubt = !same_time(now.stx_ctime, g->opened.stx_ctime);
        g->opened.stx_ctime = now.stx_ctime;
    }
    return NULL;
}

bool weft_mapping_is_at_its_path(const weft_mapping *mapping) {
    const guarded *g = (const guarded *)mapping;
    struct statx now;
    return get_status(g, true, &now) && same_file(&now, &g->opened);
}

int weft_mapping_faults(void) {
    return guard.faults;
}
