/* HDF5 as a format: a dataset is mapped if it lies whole in the file, and else read by slabs. */
#include <dlfcn.h>
#include <stdlib.h>

#include "core/module.h"
#include "data/hdf5/slabs.h"

#define SIGNATURE "\x89HDF\r\n\x1a\n"

enum {
    LEAST_USER_BLOCK = 512
};

/* A user block may come first, as MATLAB's does. Its size is a power of two. */
static bool recognises(weft_bytes start) {
    for (size_t at = 0; at < start.size; at = at ? 2 * at : LEAST_USER_BLOCK)
        if (weft_bytes_start_with((weft_bytes){start.data + at, start.size - at}, SIGNATURE))
            return true;
    return false;
}

static weft_status load(const weft_hdf5_module **hdf5) {
    *hdf5 = weft_module_load("libweft-hdf5.so", "weft_hdf5_exports");
    return *hdf5
               ? NULL
               : weft_refuse("is an HDF5 file, but this weft was built without libhdf5, or cannot "
                             "load it (%s); build weft where libhdf5 is installed, as Debian's "
                             "libhdf5-dev or conda-forge's hdf5, or save the arrays with "
                             "numpy.savez",
                             dlerror());
}

/* As files are ordered: run2 comes before run10. */
static int compare_names(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static weft_status list(weft_arena *arena, weft_bytes file, weft_members *members) {
    const weft_hdf5_module *hdf5;
    weft_hdf5_names names = {0};
    WEFT_TRY(load(&hdf5));
    WEFT_TRY(hdf5->list(arena, file, &names));
    if (names.count)
        qsort((void *)names.items, (size_t)names.count, sizeof *names.items, compare_names);
    for (int i = 0; i < names.count; i++)
        WEFT_TRY_APPEND(arena, members->items, members->count,
                        (weft_member){names.items[i], file, .handle = (void *)hdf5});
    return NULL;
}

static weft_status decode(weft_arena *arena, const weft_member *member, weft_array_part *part) {
    const weft_hdf5_module *hdf5 = member->handle;
    weft_hdf5_dataset *dataset;
    weft_hdf5_layout layout;
    WEFT_TRY(hdf5->open(member->bytes, member->name, &dataset));
    weft_status status = hdf5->describe(dataset, &layout);
    hdf5->close(dataset);
    WEFT_TRY(status);
    part->dtype = layout.dtype;
    part->shape = layout.shape;
    size_t size = weft_bytes_of(part->dtype, &part->shape);
    if (size && layout.offset < 0)
        return weft_fetch_by_slabs(arena, hdf5, member, &layout, part);
    part->big_endian = layout.big_endian;
    size_t offset =
        (uint64_t)layout.offset < member->bytes.size ? (size_t)layout.offset : member->bytes.size;
    size_t left = member->bytes.size - offset;
    return weft_part_take_values(part, member->bytes.data + offset, size < left ? size : left);
}

const weft_format weft_hdf5_format = {
    .recognises = recognises, .list = list, .decode = decode, .has_groups = true};
