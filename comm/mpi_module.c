/* Loading the MPI module. */
#include "comm/mpi_module.h"

#include <dlfcn.h>

#include "core/module.h"

weft_status weft_mpi_load(const weft_mpi_module **module) {
    *module = weft_module_load("libweft-mpi.so", "weft_mpi_exports");
    if (*module)
        return NULL;
    return weft_refuse(
        "a job of several ranks needs MPI, which cannot be loaded (%s); if weft came "
        "from pip, add its extra with pip install 'weft-train[mpi]' and use the "
        "mpirun that this brings; otherwise make the MPI that weft was built with "
        "available on every host",
        dlerror());
}
