/* A dataset's type, shape and storage, and refusing those that cannot be read. */
#include "data/hdf5/module/library.h"

/* HDF5 has no constant for these before version 2. */
static hid_t float_of_16_bits(size_t exponent_bits) {
    size_t mantissa_bits = 15 - exponent_bits;
    hid_t type = H5Tcopy(H5T_IEEE_F32LE);
    H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, ((size_t)1 << (exponent_bits - 1)) - 1);
    return type;
}

hid_t weft_hdf5_type_of(weft_dtype dtype) {
    if (dtype == WEFT_F16 || dtype == WEFT_BF16)
        return float_of_16_bits(dtype == WEFT_F16 ? 5 : 8);
    const hid_t types[WEFT_DTYPE_COUNT] = {
        [WEFT_F32] = H5T_IEEE_F32LE, [WEFT_F64] = H5T_IEEE_F64LE, [WEFT_I8] = H5T_STD_I8LE,
        [WEFT_I16] = H5T_STD_I16LE,  [WEFT_I32] = H5T_STD_I32LE,  [WEFT_I64] = H5T_STD_I64LE,
        [WEFT_U8] = H5T_STD_U8LE,    [WEFT_U16] = H5T_STD_U16LE,  [WEFT_U32] = H5T_STD_U32LE,
        [WEFT_U64] = H5T_STD_U64LE,  [WEFT_BOOL] = H5T_STD_B8LE}; /* PyTables' bools */
    return H5Tcopy(types[dtype]);
}

/* Whether the type is one of weft's, in either byte order. */
static bool find_dtype(hid_t type, weft_hdf5_layout *layout) {
    H5T_order_t order = H5Tget_order(type);
    layout->big_endian = order == H5T_ORDER_BE && H5Tget_size(type) > 1;
    for (weft_dtype dtype = 0; dtype < WEFT_DTYPE_COUNT; dtype++) {
        hid_t candidate = weft_hdf5_type_of(dtype);
        bool is_equal = (order != H5T_ORDER_BE || H5Tset_order(candidate, order) >= 0) &&
                        H5Tequal(candidate, type) > 0;
        H5Tclose(candidate);
        layout->dtype = dtype;
        if (is_equal)
            return true;
    }
    return false;
}

/* *is_exact says whether the file holds that very dtype. The library converts other numbers. */
static weft_status read_type(hid_t type, weft_hdf5_layout *layout, bool *is_exact) {
    H5T_class_t kind = H5Tget_class(type);
    if (kind == H5T_NO_CLASS)
        return weft_hdf5_damaged();
    if (kind == H5T_STRING)
        return weft_refuse("holds strings; turn them into numbers, as with numpy.unique(..., "
                           "return_inverse=True)");
    if (kind == H5T_COMPOUND)
        return weft_refuse(
            "is a compound, such as a table or complex numbers; save each field as a "
            "dataset of its own");
    if (kind == H5T_VLEN)
        return weft_refuse("has rows of varying length; save them end to end, with NAME.offsets");
    bool is_number = kind == H5T_INTEGER || kind == H5T_FLOAT;
    *is_exact = (is_number || kind == H5T_BITFIELD) && find_dtype(type, layout);
    if (!*is_exact && !is_number)
        return weft_refuse(
            "holds neither floats, integers, enums nor bools; convert it with astype");
    if (!*is_exact)
        layout->dtype = kind == H5T_FLOAT                   ? WEFT_F64
                        : H5Tget_sign(type) == H5T_SGN_NONE ? WEFT_U64
                                                            : WEFT_I64;
    return NULL;
}

/* An enum is read as its numbers. h5py's bools are one, of 0 and 1. */
static weft_status read_dtype(hid_t dataset, weft_hdf5_layout *layout, bool *is_exact) {
    hid_t type = H5Dget_type(dataset);
    hid_t base = H5Tget_class(type) == H5T_ENUM ? H5Tget_super(type) : H5Tcopy(type);
    weft_status status = read_type(base, layout, is_exact);
    H5Tclose(base);
    H5Tclose(type);
    return status;
}

static weft_status shape_from(const hsize_t *sizes, int rank, weft_shape *shape) {
    if (rank < 0)
        return weft_hdf5_damaged();
    int64_t dims[H5S_MAX_RANK];
    for (int i = 0; i < rank; i++)
        dims[i] = sizes[i] > INT64_MAX ? INT64_MAX : (int64_t)sizes[i];
    return weft_shape_from(dims, rank, shape);
}

static weft_status read_shape(hid_t dataset, weft_shape *shape) {
    hsize_t sizes[H5S_MAX_RANK];
    hid_t space = H5Dget_space(dataset);
    weft_status status =
        H5Sget_simple_extent_type(space) == H5S_NULL
            ? weft_refuse("is empty, without even a shape; save it again")
            : shape_from(sizes, H5Sget_simple_extent_dims(space, sizes, NULL), shape);
    H5Sclose(space);
    return status;
}

static weft_status check_filter(hid_t properties, int index) {
    char name[48] = "";
    H5Z_filter_t filter =
        H5Pget_filter2(properties, (unsigned)index, NULL, NULL, NULL, sizeof name, name, NULL);
    if (filter < 0)
        return weft_hdf5_damaged();
    return H5Zfilter_avail(filter) > 0
               ? NULL
               : weft_refuse("needs the filter \"%s\" (number %d), which libhdf5 lacks; name the "
                             "folder of its plugin in HDF5_PLUGIN_PATH, or save the dataset with "
                             "compression=\"gzip\" or with none",
                             name, filter);
}

static weft_status read_storage(hid_t properties, weft_hdf5_layout *layout) {
    H5D_layout_t storage = H5Pget_layout(properties);
    if (storage == H5D_LAYOUT_ERROR)
        return weft_hdf5_damaged();
    if (storage == H5D_VIRTUAL || H5Pget_external_count(properties) > 0)
        return weft_refuse("is %s, whose values lie in other files, which weft could not watch for "
                           "changes; give those files, as in NAME='part*.h5:/DATASET', or copy its "
                           "values into a plain dataset",
                           storage == H5D_VIRTUAL ? "a virtual dataset" : "external storage");
    if (storage != H5D_CHUNKED)
        return NULL;
    int filters = H5Pget_nfilters(properties);
    for (int i = 0; i < filters; i++)
        WEFT_TRY(check_filter(properties, i));
    layout->is_filtered = filters > 0;
    hsize_t sizes[H5S_MAX_RANK];
    WEFT_TRY(shape_from(sizes, H5Pget_chunk(properties, H5S_MAX_RANK, sizes), &layout->chunk));
    return layout->chunk.rank == layout->shape.rank && weft_shape_count(&layout->chunk)
               ? NULL
               : weft_refuse("is corrupt: its chunks do not fit its shape; copy or save it again");
}

weft_status weft_hdf5_describe(const weft_hdf5_dataset *dataset, weft_hdf5_layout *layout) {
    bool is_exact = false;
    *layout = (weft_hdf5_layout){0};
    WEFT_TRY(read_dtype(dataset->id, layout, &is_exact));
    WEFT_TRY(read_shape(dataset->id, &layout->shape));
    hid_t properties = H5Dget_create_plist(dataset->id);
    weft_status status = read_storage(properties, layout);
    H5Pclose(properties);
    WEFT_TRY(status);
    WEFT_TRY(weft_hdf5_read_packing(dataset, layout));
    /* Where nothing has been written, the library adds a user block's size to "no address". */
    haddr_t offset = is_exact && !layout->is_packed && H5Dget_storage_size(dataset->id)
                         ? H5Dget_offset(dataset->id)
                         : HADDR_UNDEF;
    layout->offset = offset > INT64_MAX ? -1 : (int64_t)offset;
    return NULL;
}
