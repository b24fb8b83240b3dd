/* Finding a module's file. */
#include "core/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Whether the module lies in the folder weft/ beside this library. The library's own search path
 * would not do: a tool that wraps dlopen, as AddressSanitizer does, hides that from the loader. */
static bool find_beside_library(const char *module, char *path, size_t room) {
    static const char in_this_library;
    Dl_info library;
    char file[PATH_MAX];
    if (!dladdr(&in_this_library, &library) || !realpath(library.dli_fname, file))
        return false;
    *strrchr(file, '/') = '\0';
    return (size_t)snprintf(path, room, "%s/weft/%s", file, module) < room &&
           access(path, F_OK) == 0;
}

/* A program that is linked with weft's static libraries, as the tests are, has the modules on its
 * search path. */
const void *weft_module_load(const char *file, const char *name) {
    char path[PATH_MAX];
    void *library =
        dlopen(find_beside_library(file, path, sizeof path) ? path : file, RTLD_NOW | RTLD_LOCAL);
    return library ? dlsym(library, name) : NULL;
}
