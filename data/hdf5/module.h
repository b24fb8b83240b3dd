/* What the rest of data/ may ask of data/hdf5/module/. That folder is a module, libweft-hdf5.so, so
 * that only a job that reads HDF5 needs libhdf5 and waits for it to load.
 *
 * libhdf5 is given a file's mapping, never its path. So it takes no lock and no descriptor, and the
 * file is watched for changes as any other. Any thread may call these; they take turns. Their
 * errors leave the file's path and the dataset's name to the caller. */
#ifndef WEFT_DATA_HDF5_MODULE_H
#define WEFT_DATA_HDF5_MODULE_H

#include "core/arena.h"
#include "core/bytes.h"
#include "core/tensor.h"

#define WEFT_HDF5_MOST_MARKS 16

/* netCDF's convention: a value is stored * scale + offset, unless it is marked as missing. */
typedef struct weft_hdf5_packing {
    double scale, offset;
    double wrap; /* is added to a negative value, if unsigned integers are stored as signed */
    double marks[WEFT_HDF5_MOST_MARKS]; /* stored values that mean "missing" */
    int mark_count;
} weft_hdf5_packing;

typedef struct weft_hdf5_layout {
    weft_dtype dtype;
    weft_shape shape;
    bool is_packed; /* the dtype is then float32 or float64, and a missing value is read as NaN */
    weft_hdf5_packing packing;
    /* Where the values lie in the file, if they are whole, row-major and of that dtype; or -1. */
    int64_t offset;
    bool big_endian;  /* at that offset */
    weft_shape chunk; /* of rank 0 if it has no chunks */
    bool is_filtered; /* so a chunk can only be read whole */
} weft_hdf5_layout;

typedef struct weft_hdf5_names {
    const char **items;
    int count;
} weft_hdf5_names;

typedef struct weft_hdf5_dataset weft_hdf5_dataset;

typedef struct weft_hdf5_module {
    /* The paths of a file's datasets, and of its links to other files, without a leading slash. */
    weft_status (*list)(weft_arena *arena, weft_bytes file, weft_hdf5_names *names);
    /* An open dataset holds about a megabyte. */
    weft_status (*open)(weft_bytes file, const char *name, weft_hdf5_dataset **dataset);
    /* Refuses a dataset that cannot be read. */
    weft_status (*describe)(weft_hdf5_dataset *dataset, weft_hdf5_layout *layout);
    /* Writes a box of its values to `out`, row-major and little-endian. */
    weft_status (*read)(weft_hdf5_dataset *dataset, const weft_hdf5_layout *layout,
                        const int64_t *start, const weft_shape *box, void *out);
    void (*close)(weft_hdf5_dataset *dataset);
} weft_hdf5_module;

/* The module's one exported name. */
WEFT_API extern const weft_hdf5_module weft_hdf5_exports;

#endif
