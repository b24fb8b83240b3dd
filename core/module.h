/* Loading the modules that link weft to a library which most jobs do not need. */
#ifndef WEFT_CORE_MODULE_H
#define WEFT_CORE_MODULE_H

/* The address of a module's exported name, or NULL, and then dlerror says why. A module is never
 * unloaded, and its libraries' names stay hidden from the rest of the process. */
const void *weft_module_load(const char *file, const char *name);

#endif
