/* The conventions that netCDF-4 adds to HDF5. */
#include <math.h>

#include "data/hdf5/module/library.h"

#define BARE_DIMENSION "This is a netCDF dimension but not a netCDF variable"

/* Reads an attribute that has one value, as `type`. */
static bool read_attribute(hid_t object, const char *name, hid_t type, void *value) {
    if (H5Aexists(object, name) <= 0)
        return false;
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    bool is_read = H5Sget_simple_extent_npoints(space) == 1 && H5Aread(attribute, type, value) >= 0;
    H5Sclose(space);
    H5Aclose(attribute);
    return is_read;
}

bool weft_hdf5_is_bare_dimension(hid_t dataset) {
    char name[sizeof BARE_DIMENSION] = "";
    hid_t type = H5Tcopy(H5T_C_S1);
    bool has_name =
        H5Tset_size(type, sizeof name) >= 0 && read_attribute(dataset, "NAME", type, name);
    H5Tclose(type);
    return has_name && !memcmp(name, BARE_DIMENSION, sizeof name);
}

static double number_or(hid_t dataset, const char *name, double otherwise) {
    double value;
    return read_attribute(dataset, name, H5T_NATIVE_DOUBLE, &value) ? value : otherwise;
}

/* In another file, these attributes may mean anything: cosmologists have a scale_factor too. */
static bool is_netcdf(const weft_hdf5_dataset *dataset) {
    return H5Aexists(dataset->file, "_NCProperties") > 0 ||
           H5Aexists(dataset->id, "_Netcdf4Dimid") > 0 ||
           H5Aexists(dataset->id, "_Netcdf4Coordinates") > 0;
}

void weft_hdf5_read_packing(const weft_hdf5_dataset *dataset, weft_hdf5_layout *layout) {
    if (!is_netcdf(dataset))
        return;
    hid_t id = dataset->id;
    weft_hdf5_packing packing = {
        number_or(id, "scale_factor", 1),
        number_or(id, "add_offset", 0),
        {number_or(id, "_FillValue", NAN), number_or(id, "missing_value", NAN)}};
    bool marks_missing = !isnan(packing.missing[0]) || !isnan(packing.missing[1]);
    /* Plain integers stay as they are, since their fill value may be a label to ignore. */
    layout->is_packed = packing.scale != 1 || packing.offset != 0 ||
                        (marks_missing && weft_dtype_is_float(layout->dtype));
    layout->packing = packing;
    if (layout->is_packed)
        layout->dtype = WEFT_F64;
}

void weft_hdf5_unpack(const weft_hdf5_packing *packing, double *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        values[i] = values[i] == packing->missing[0] || values[i] == packing->missing[1]
                        ? NAN
                        : values[i] * packing->scale + packing->offset;
}
