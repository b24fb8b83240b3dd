/* Opening, listing and reading through libhdf5, one thread at a time. */
#include <hdf5_hl.h>
#include <pthread.h>
#include <stdlib.h>

#include "data/hdf5/module/library.h"

/* The library's state is global, and most of its builds have no lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The library prints its errors unless told not to. The host program may use it too, so each call
 * puts back what it found. */
typedef struct printer {
    H5E_auto2_t print;
    void *context;
} printer;

static printer enter(void) {
    printer found = {0};
    pthread_mutex_lock(&lock);
    H5Eget_auto2(H5E_DEFAULT, &found.print, &found.context);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    return found;
}

static weft_status leave(printer found, weft_status status) {
    H5Eset_auto2(H5E_DEFAULT, found.print, found.context);
    pthread_mutex_unlock(&lock);
    return status;
}

static herr_t keep_first_error(hid_t stack, void *context) {
    (void)stack;
    weft_status *status = context;
    *status = *status ? *status : weft_hdf5_damaged();
    return 0;
}

/* H5LT's cleaning up replaces the cause of a failure, so that is caught as it happens. */
static weft_status open_file(weft_bytes bytes, hid_t *file) {
    weft_status status = NULL;
    H5Eset_auto2(H5E_DEFAULT, keep_first_error, (void *)&status);
    *file = H5LTopen_file_image((void *)bytes.data, bytes.size,
                                H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    if (*file < 0)
        return status ? status : weft_hdf5_damaged();
    weft_status_free(status);
    return NULL;
}

/* The library calls this before it follows a link into another file. */
static herr_t refuse_link(const char *parent_file, const char *parent_group, const char *file,
                          const char *object, unsigned *flags, hid_t access, void *context) {
    (void)parent_file, (void)parent_group, (void)flags, (void)access;
    weft_status *refusal = context;
    if (!*refusal)
        *refusal = weft_refuse("is a link to another file, which weft could not watch for changes; "
                               "give that file, as in NAME=%s:%s",
                               file, object);
    return -1;
}

/* Of how to open a dataset. weft keeps the chunks itself, so the library keeps none. *refusal is
 * set by any link to another file. */
static hid_t new_access(weft_status *refusal) {
    hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_chunk_cache(access, 0, 0, 1);
    H5Pset_elink_cb(access, refuse_link, (void *)refusal);
    return access;
}

typedef struct listing {
    weft_arena *arena;
    weft_hdf5_names *names;
    hid_t access;
    weft_status refusal, status;
} listing;

static weft_status add_name(weft_arena *arena, const char *name, weft_hdf5_names *names) {
    WEFT_TRY_POINTER(name = weft_arena_string(arena, name));
    WEFT_TRY_APPEND(arena, names->items, names->count, name);
    return NULL;
}

/* What cannot be opened is listed, so that whoever asks for it learns why. */
static herr_t visit(hid_t root, const char *name, const H5L_info_t *link, void *context) {
    (void)link;
    listing *l = context;
    hid_t object = H5Oopen(root, name, l->access);
    if (object < 0 || (H5Iget_type(object) == H5I_DATASET && !weft_hdf5_is_bare_dimension(object)))
        l->status = add_name(l->arena, name, l->names);
    H5Oclose(object);
    return l->status ? -1 : 0;
}

/* H5Lvisit enters each group once, and no soft link, so circles of links do no harm. */
static weft_status list_file(weft_arena *arena, weft_bytes bytes, weft_hdf5_names *names) {
    hid_t file;
    WEFT_TRY(open_file(bytes, &file));
    listing l = {arena, .names = names};
    l.access = new_access(&l.refusal);
    if (H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, visit, &l) < 0 && !l.status)
        l.status = weft_hdf5_damaged();
    weft_status_free(l.refusal);
    H5Pclose(l.access);
    H5Fclose(file);
    return l.status;
}

static weft_status open_dataset(weft_bytes bytes, const char *name, weft_hdf5_dataset *dataset) {
    WEFT_TRY(open_file(bytes, &dataset->file));
    weft_status status = NULL;
    hid_t access = new_access(&status);
    dataset->id = H5Dopen2(dataset->file, name, access);
    if (dataset->id < 0 && !status)
        status = weft_hdf5_damaged();
    H5Pclose(access);
    if (status)
        H5Fclose(dataset->file);
    return status;
}

static weft_status read_box(hid_t dataset, const weft_hdf5_layout *layout, const int64_t *first,
                            const weft_shape *box, void *out) {
    hsize_t start[H5S_MAX_RANK] = {0}, sizes[H5S_MAX_RANK] = {0};
    for (int i = 0; i < box->rank; i++) {
        start[i] = (hsize_t)first[i];
        sizes[i] = (hsize_t)box->dims[i];
    }
    hid_t type = weft_hdf5_type_of(layout->dtype);
    hid_t to = H5Screate_simple(box->rank, sizes, NULL), from = H5Dget_space(dataset);
    bool is_read =
        (!box->rank || H5Sselect_hyperslab(from, H5S_SELECT_SET, start, NULL, sizes, NULL) >= 0) &&
        H5Dread(dataset, type, to, from, H5P_DEFAULT, out) >= 0;
    weft_status status = is_read ? NULL : weft_hdf5_damaged();
    H5Sclose(from);
    H5Sclose(to);
    H5Tclose(type);
    if (is_read && layout->is_packed)
        weft_hdf5_unpack(layout, out, weft_shape_count(box));
    return status;
}

/* ---- The same, with the lock ---- */

static weft_status locked_list(weft_arena *arena, weft_bytes file, weft_hdf5_names *names) {
    printer found = enter();
    return leave(found, list_file(arena, file, names));
}

static weft_status locked_open(weft_bytes file, const char *name, weft_hdf5_dataset **dataset) {
    weft_hdf5_dataset *made = malloc(sizeof *made);
    WEFT_TRY_POINTER(made);
    printer found = enter();
    weft_status status = leave(found, open_dataset(file, name, made));
    if (status)
        free(made);
    else
        *dataset = made;
    return status;
}

static weft_status locked_describe(weft_hdf5_dataset *dataset, weft_hdf5_layout *layout) {
    printer found = enter();
    return leave(found, weft_hdf5_describe(dataset, layout));
}

static weft_status locked_read(weft_hdf5_dataset *dataset, const weft_hdf5_layout *layout,
                               const int64_t *start, const weft_shape *box, void *out) {
    printer found = enter();
    return leave(found, read_box(dataset->id, layout, start, box, out));
}

static void locked_close(weft_hdf5_dataset *dataset) {
    printer found = enter();
    H5Dclose(dataset->id);
    H5Fclose(dataset->file);
    leave(found, NULL);
    free(dataset);
}

const weft_hdf5_module weft_hdf5_exports = {locked_list, locked_open, locked_describe, locked_read,
                                            locked_close};
