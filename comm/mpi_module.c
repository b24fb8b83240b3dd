/* Loading the MPI module. */
#include "comm/mpi_module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MODULE_FILE "libweft-mpi.so"

/* Whether the module lies in the folder weft/ beside this library. The library's own search path
 * would not do: a tool that wraps dlopen, as AddressSanitizer does, hides that from the loader. */
static bool find_beside_library(char *path, size_t room) {
    static const char in_this_library;
    Dl_info library;
    char file[PATH_MAX];
    if (!dladdr(&in_this_library, &library) || !realpath(library.dli_fname, file))
        return false;
    *strrchr(file, '/') = '\0';
    return (size_t)snprintf(path, room, "%s/weft/" MODULE_FILE, file) < room &&
           access(path, F_OK) == 0;
}

/* It is never unloaded, since MPI cannot start twice. A program that is linked with weft's static
 * libraries, as the tests are, has the module on its search path. */
weft_status weft_mpi_load(const weft_mpi_module **module) {
    char path[PATH_MAX];
    void *library =
        dlopen(find_beside_library(path, sizeof path) ? path : MODULE_FILE, RTLD_NOW | RTLD_LOCAL);
    *module = library ? dlsym(library, "weft_mpi_exports") : NULL;
    if (*module)
        return NULL;
    return weft_refuse(
        "a job of several ranks needs MPI, which cannot be loaded (%s); if weft came "
        "from pip, add its extra with pip install 'weft-train[mpi]' and use the "
        "mpirun that this brings; otherwise make the MPI that weft was built with "
        "available on every host",
        dlerror());
}
