/* Room for what is inflated: memory at first, and then temporary files, which the system can page
 * out as it does the files that are mapped. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "data/format.h"

weft_status weft_check_inflation(const weft_effort *effort, size_t size) {
    if (size <= WEFT_MAX_INFLATED_BYTES - effort->inflated)
        return NULL;
    return weft_refuse("inflates the data to %.4g GiB or more, past the limit of %d GiB; store it "
                       "uncompressed (gunzip, or numpy.savez in place of savez_compressed), and "
                       "it will be mapped, at any size",
                       ((double)size + (double)effort->inflated) / 0x1p30, WEFT_MAX_INFLATED_GIB);
}

static void unmap(void *object) {
    const weft_bytes *mapping = object;
    munmap((void *)mapping->data, mapping->size);
}

/* Returns errno's value. The blocks are claimed now, since a full disk would later be a SIGBUS. */
static int map_temporary_file(char *pattern, size_t size, uint8_t **room) {
    int descriptor = mkostemp(pattern, O_CLOEXEC);
    if (descriptor < 0)
        return errno;
    unlink(pattern);
    int error = posix_fallocate(descriptor, 0, (off_t)size);
    if (!error) {
        *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
        error = *room == MAP_FAILED ? errno : 0;
    }
    close(descriptor);
    return error;
}

weft_status weft_inflate_buffer(weft_arena *arena, weft_effort *effort, size_t size,
                                uint8_t **room) {
    WEFT_TRY(weft_check_inflation(effort, size));
    effort->inflated += size;
    if (size <= WEFT_INFLATED_IN_MEMORY_BYTES - effort->in_memory) {
        effort->in_memory += size;
        WEFT_TRY_NEW(arena, *room, (int64_t)size);
        return NULL;
    }
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/var/tmp"; /* /tmp is often memory */
    char *pattern = weft_arena_printf(arena, "%s/weft-XXXXXX", folder);
    weft_bytes *mapping;
    WEFT_TRY_POINTER(pattern);
    WEFT_TRY_NEW(arena, mapping, 1);
    int error = map_temporary_file(pattern, size, room);
    if (error)
        return weft_refuse("inflates to %zu bytes, which cannot be put in %s: %s; set TMPDIR to a "
                           "folder with room, or store the data uncompressed",
                           size, folder, strerror(error));
    *mapping = (weft_bytes){*room, size};
    return weft_arena_defer(arena, unmap, mapping);
}
