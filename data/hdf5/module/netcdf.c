/* The conventions that netCDF-4 adds to HDF5. */
#include <math.h>
#include <strings.h>

#include "data/hdf5/module/library.h"

#define BARE_DIMENSION "This is a netCDF dimension but not a netCDF variable"

/* Reads an attribute as `type`, and returns how many values it has. That is 0 if there is no such
 * attribute, and -1 if it has more than `most` or they are of another kind. */
static int read_attribute(hid_t object, const char *name, hid_t type, int most, void *values) {
    if (H5Aexists(object, name) <= 0)
        return 0;
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    bool is_read = count >= 0 && count <= most && H5Aread(attribute, type, values) >= 0;
    H5Sclose(space);
    H5Aclose(attribute);
    return is_read ? (int)count : -1;
}

/* In any letter case. It is read in its own type, since the library converts neither between ASCII
 * and UTF-8, nor between strings of fixed and of variable length. */
static bool text_starts_with(hid_t object, const char *name, const char *start) {
    if (H5Aexists(object, name) <= 0)
        return false;
    char fixed[sizeof BARE_DIMENSION] = "", *variable = NULL;
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT), read_only = H5Aget_type(attribute);
    hid_t type = H5Tcopy(read_only);
    H5Tclose(read_only);
    H5Aclose(attribute);
    if (H5Tis_variable_str(type) > 0)
        read_attribute(object, name, type, 1, (void *)&variable);
    else if (H5Tget_class(type) == H5T_STRING && H5Tset_size(type, sizeof fixed - 1) >= 0 &&
             H5Tset_strpad(type, H5T_STR_NULLPAD) >= 0)
        read_attribute(object, name, type, 1, fixed);
    bool starts = !strncasecmp(variable ? variable : fixed, start, strlen(start));
    H5free_memory(variable);
    H5Tclose(type);
    return starts;
}

bool weft_hdf5_is_bare_dimension(hid_t dataset) {
    return text_starts_with(dataset, "NAME", BARE_DIMENSION);
}

/* In another file, these attributes may mean anything: cosmologists have a scale_factor too. */
static bool is_netcdf(const weft_hdf5_dataset *dataset) {
    return H5Aexists(dataset->file, "_NCProperties") > 0 ||
           H5Aexists(dataset->id, "_Netcdf4Dimid") > 0 ||
           H5Aexists(dataset->id, "_Netcdf4Coordinates") > 0;
}

/* Leaves *value alone if there is no such attribute. */
static weft_status read_number(hid_t dataset, const char *name, double *value) {
    return read_attribute(dataset, name, H5T_NATIVE_DOUBLE, 1, value) >= 0
               ? NULL
               : weft_refuse("has a %s that is not one number; save its values unpacked", name);
}

/* Without a _FillValue, netCDF fills and masks with a default, which it gives HDF5 as the dataset's
 * fill value. That does not hold for bytes, whose values may all be in use. NaN for none. */
static double default_fill(hid_t dataset, weft_dtype stored) {
    double fill = NAN;
    H5D_fill_value_t state;
    hid_t properties = H5Dget_create_plist(dataset);
    if (weft_dtype_size(stored) > 1 && H5Pfill_value_defined(properties, &state) >= 0 &&
        state == H5D_FILL_VALUE_USER_DEFINED)
        H5Pget_fill_value(properties, H5T_NATIVE_DOUBLE, &fill);
    H5Pclose(properties);
    return fill;
}

static weft_status read_marks(hid_t dataset, weft_dtype stored, weft_hdf5_packing *packing) {
    double marks[WEFT_HDF5_MOST_MARKS] = {default_fill(dataset, stored)};
    WEFT_TRY(read_number(dataset, "_FillValue", marks));
    int more = read_attribute(dataset, "missing_value", H5T_NATIVE_DOUBLE, WEFT_HDF5_MOST_MARKS - 1,
                              marks + 1);
    if (more < 0)
        return weft_refuse("has a missing_value that is not up to %d numbers; save it with NaN "
                           "for those values",
                           WEFT_HDF5_MOST_MARKS - 1);
    for (int i = 0; i <= more; i++)
        if (!isnan(marks[i])) /* an attribute may be more precise than the values */
            packing->marks[packing->mark_count++] = stored == WEFT_F32 ? (float)marks[i] : marks[i];
    return NULL;
}

weft_status weft_hdf5_read_packing(const weft_hdf5_dataset *dataset, weft_hdf5_layout *layout) {
    if (!is_netcdf(dataset))
        return NULL;
    weft_dtype stored = layout->dtype;
    bool is_float = weft_dtype_is_float(stored);
    weft_hdf5_packing *packing = &layout->packing;
    *packing = (weft_hdf5_packing){.scale = 1};
    WEFT_TRY(read_number(dataset->id, "scale_factor", &packing->scale));
    WEFT_TRY(read_number(dataset->id, "add_offset", &packing->offset));
    bool is_scaled = packing->scale != 1 || packing->offset != 0;
    /* Plain integers have no missing values, since their fill value may be a label to ignore. */
    if (is_float || is_scaled)
        WEFT_TRY(read_marks(dataset->id, stored, packing));
    if (!is_float && text_starts_with(dataset->id, "_Unsigned", "true"))
        packing->wrap = ldexp(1, 8 * (int)weft_dtype_size(stored));
    layout->is_packed = is_scaled || packing->mark_count || packing->wrap != 0;
    if (layout->is_packed && (is_scaled || stored != WEFT_F32))
        layout->dtype = WEFT_F64;
    return NULL;
}

static double unpacked(const weft_hdf5_packing *packing, double stored) {
    for (int i = 0; i < packing->mark_count; i++)
        if (stored == packing->marks[i])
            return NAN;
    return (stored < 0 ? stored + packing->wrap : stored) * packing->scale + packing->offset;
}

void weft_hdf5_unpack(const weft_hdf5_layout *layout, void *values, int64_t count) {
    float *floats = values;
    double *doubles = values;
    for (int64_t i = 0; i < count; i++)
        if (layout->dtype == WEFT_F32)
            floats[i] = (float)unpacked(&layout->packing, floats[i]);
        else
            doubles[i] = unpacked(&layout->packing, doubles[i]);
}
