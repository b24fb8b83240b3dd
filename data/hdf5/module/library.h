/* What the module's files share. All of it is called with the module's lock held. */
#ifndef WEFT_DATA_HDF5_MODULE_LIBRARY_H
#define WEFT_DATA_HDF5_MODULE_LIBRARY_H

#include <hdf5.h>

#include "data/hdf5/module.h"

struct weft_hdf5_dataset {
    hid_t file, id;
};

/* A refusal with the cause of the library's last error. */
WEFT_CHECKED weft_status weft_hdf5_damaged(void);

/* The caller closes the result. */
hid_t weft_hdf5_type_of(weft_dtype dtype);

WEFT_CHECKED weft_status weft_hdf5_describe(const weft_hdf5_dataset *dataset,
                                            weft_hdf5_layout *layout);

/* Whether netCDF has made the dataset only to name an axis. It then has no values. */
bool weft_hdf5_is_bare_dimension(hid_t dataset);

/* Sets the layout's packing, and its dtype if it has one, from a netCDF variable's attributes. */
WEFT_CHECKED weft_status weft_hdf5_read_packing(const weft_hdf5_dataset *dataset,
                                                weft_hdf5_layout *layout);

/* Applies a layout's packing to values of its dtype. */
void weft_hdf5_unpack(const weft_hdf5_layout *layout, void *values, int64_t count);

#endif
