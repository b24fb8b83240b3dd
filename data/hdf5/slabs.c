/* A dataset is either kept whole, in room that fills as its slabs are first read, or its slabs pass
 * through the data set's bounded cache. It is kept if it fits in memory, or if its chunks would
 * make shuffled rows slow and it fits in a temporary file. */
#include "data/hdf5/slabs.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/shell.h"

#define RECHUNK "give it chunks of one row, as with `h5repack -l %s:CHUNK=%s IN.h5 OUT.h5`"

enum {
    LEAST_SLAB_BYTES = 2 << 10, /* a smaller read costs as much as this one */
    MOST_SLAB_BYTES = 1 << 30,
    /* A shuffled row is slow if it decodes more than so many rows and so many bytes, and hopeless
     * past the last. */
    QUICK_ROWS = 4,
    QUICK_BYTES = 16 << 10,
    BEARABLE_BYTES = 64 << 20,
    LEAST_CACHED_SLABS = 8, /* however large, so that the readers do not evict each other's */
    MOST_OPEN_DATASETS = 64
};

typedef _Atomic(uint8_t *) slab_pointer;

typedef struct cached_slab {
    struct cached_slab *newer;
    slab_pointer *owner;
    size_t size;
    _Alignas(double) uint8_t values[];
} cached_slab;

typedef struct reader {
    struct weft_slab_cache *cache;
    weft_member member;
    weft_hdf5_layout layout;
    weft_hdf5_dataset *dataset; /* NULL while it is closed */
    /* A slab has one index on each axis before `axis`, `extent` on that, and all on the later ones.
     */
    int axis;
    int64_t extent;
    int64_t slab_elements, run_elements; /* a run is the whole of `axis` and of the later axes */
    int64_t slabs_per_run;
    slab_pointer *slabs; /* each NULL until it is decoded */
    uint8_t *kept;       /* room for all values, or NULL */
} reader;

/* Slabs and open datasets both leave in the order in which they came. */
typedef struct weft_slab_cache {
    const weft_hdf5_module *hdf5;
    pthread_mutex_t lock; /* of all below, and of every reader's dataset and slabs */
    cached_slab *oldest, *newest;
    size_t count, bytes;
    reader *open[MOST_OPEN_DATASETS];
    int next_to_close;
} weft_slab_cache;

/* ---- The cache ---- */

static void release_cache(void *object) {
    weft_slab_cache *cache = object;
    for (cached_slab *slab = cache->oldest, *next; slab; slab = next) {
        next = slab->newer;
        free(slab);
    }
    pthread_mutex_destroy(&cache->lock);
}

static weft_status find_cache(weft_arena *arena, const weft_hdf5_module *hdf5,
                              weft_effort *effort) {
    if (effort->slabs)
        return NULL;
    WEFT_TRY_NEW(arena, effort->slabs, 1);
    *effort->slabs = (weft_slab_cache){hdf5, .lock = PTHREAD_MUTEX_INITIALIZER};
    return weft_arena_defer(arena, release_cache, effort->slabs);
}

static void make_room(weft_slab_cache *cache, size_t size) {
    while (cache->count >= LEAST_CACHED_SLABS && cache->bytes + size > WEFT_SLAB_CACHE_BYTES) {
        cached_slab *evicted = cache->oldest;
        cache->oldest = evicted->newer;
        cache->count--;
        cache->bytes -= evicted->size;
        *evicted->owner = NULL;
        free(evicted);
    }
}

static void add_slab(weft_slab_cache *cache, cached_slab *slab) {
    *(cache->oldest ? &cache->newest->newer : &cache->oldest) = slab;
    cache->newest = slab;
    cache->count++;
    cache->bytes += slab->size;
}

static void close_dataset(void *object) {
    reader *r = object;
    if (r && r->dataset) {
        r->cache->hdf5->close(r->dataset);
        r->dataset = NULL;
    }
}

static weft_status open_dataset(reader *r) {
    weft_slab_cache *cache = r->cache;
    if (r->dataset)
        return NULL;
    close_dataset(cache->open[cache->next_to_close]);
    cache->open[cache->next_to_close] = r;
    cache->next_to_close = (cache->next_to_close + 1) % MOST_OPEN_DATASETS;
    return cache->hdf5->open(r->member.bytes, r->member.name, &r->dataset);
}

/* ---- Reading ---- */

/* A slab's number, its first element and how many it has. */
typedef struct place {
    int64_t index, first, count;
} place;

static place slab_with(const reader *r, int64_t element) {
    int64_t run = element / r->run_elements, in_run = element % r->run_elements / r->slab_elements;
    int64_t left = r->run_elements - in_run * r->slab_elements;
    return (place){run * r->slabs_per_run + in_run, (run + 1) * r->run_elements - left,
                   left < r->slab_elements ? left : r->slab_elements};
}

static weft_status decode_slab(reader *r, place slab, uint8_t *out) {
    weft_shape box = r->layout.shape;
    int64_t start[WEFT_MAX_RANK] = {0}, rest = slab.first;
    for (int i = box.rank - 1; i >= 0; rest /= r->layout.shape.dims[i--]) {
        start[i] = rest % box.dims[i];
        if (i <= r->axis)
            box.dims[i] = i < r->axis ? 1 : slab.count / (r->slab_elements / r->extent);
    }
    WEFT_TRY(open_dataset(r));
    return weft_within(r->cache->hdf5->read(r->dataset, &r->layout, start, &box, out),
                       "the chunk at row %" PRId64, start[0]);
}

/* The room starts as zeros, since libhdf5 may leave it alone where no chunk has been written. */
static weft_status load_slab(reader *r, place slab) {
    size_t element = weft_dtype_size(r->layout.dtype), size = (size_t)slab.count * element;
    cached_slab *cached = NULL;
    if (!r->kept) {
        make_room(r->cache, size);
        WEFT_TRY_POINTER(cached = calloc(1, sizeof *cached + size));
        cached->owner = &r->slabs[slab.index];
        cached->size = size;
    }
    uint8_t *values = cached ? cached->values : r->kept + (size_t)slab.first * element;
    weft_status status = decode_slab(r, slab, values);
    if (status) {
        free(cached);
        return status;
    }
    if (cached)
        add_slab(r->cache, cached);
    r->slabs[slab.index] = values;
    return NULL;
}

/* A kept slab never leaves, so it is read without the lock. */
static weft_status copy_from(reader *r, place slab, size_t skipped, size_t size, uint8_t *out) {
    bool locks = !r->kept || !r->slabs[slab.index];
    if (locks)
        pthread_mutex_lock(&r->cache->lock);
    weft_status status = r->slabs[slab.index] ? NULL : load_slab(r, slab);
    if (!status)
        memcpy(out, r->slabs[slab.index] + skipped, size);
    if (locks)
        pthread_mutex_unlock(&r->cache->lock);
    return status;
}

static weft_status fetch(const weft_array_part *part, int64_t first, int64_t count, uint8_t *out) {
    reader *r = part->fetcher;
    size_t element = weft_dtype_size(r->layout.dtype);
    for (int64_t at = first, end; at < first + count; at = end) {
        place slab = slab_with(r, at);
        end = slab.first + slab.count < first + count ? slab.first + slab.count : first + count;
        weft_status status =
            copy_from(r, slab, (size_t)(at - slab.first) * element, (size_t)(end - at) * element,
                      out + (size_t)(at - first) * element);
        if (status)
            return weft_within(status, "%s: \"%s\"", part->path, r->member.name);
    }
    return NULL;
}

/* ---- Choosing the slabs ---- */

static int64_t size_of(const weft_shape *shape, int axis) {
    return shape->rank ? shape->dims[axis] : 1;
}

static size_t slab_bytes(const reader *r) {
    return (size_t)r->slab_elements * weft_dtype_size(r->layout.dtype);
}

static void set_extent(reader *r, int axis, int64_t extent) {
    const weft_shape *shape = &r->layout.shape;
    int64_t size = size_of(shape, axis), inner = weft_shape_span(shape, axis + 1, shape->rank);
    r->axis = axis;
    r->extent = extent < size ? extent : size;
    r->slab_elements = r->extent * inner;
    r->run_elements = size * inner;
    r->slabs_per_run = (size - 1) / r->extent + 1;
}

/* The smallest that cut no chunk and are worth a call. Without a filter the library can read a part
 * of a chunk, so then one row will do, unless all rows will be kept anyway. */
static void shape_slabs(reader *r, bool is_kept) {
    const weft_shape *shape = &r->layout.shape;
    weft_shape chunk = r->layout.chunk.rank ? r->layout.chunk : *shape;
    if (!r->layout.chunk.rank || !(r->layout.is_filtered || is_kept))
        chunk.dims[0] = 1;
    int axis = 0;
    while (axis < shape->rank - 1 && (chunk.dims[axis] == 1 || shape->dims[axis] == 1))
        axis++;
    set_extent(r, axis, size_of(&chunk, axis));
    while (slab_bytes(r) < LEAST_SLAB_BYTES && (r->slabs_per_run > 1 || r->axis > 0))
        if (r->slabs_per_run > 1)
            set_extent(r, r->axis, 2 * r->extent);
        else
            set_extent(r, r->axis - 1, 1);
}

static bool shuffles_slowly(const reader *r) {
    return r->member.effort->is_shuffled && r->layout.is_filtered && r->axis == 0 &&
           r->extent > QUICK_ROWS && slab_bytes(r) > QUICK_BYTES;
}

/* For a dataset whose slabs will pass through the cache. */
static weft_status check_cost(weft_arena *arena, const reader *r, const char *path) {
    const weft_shape *shape = &r->layout.shape;
    const char *name = r->member.name, *row = "1";
    for (int i = 1; row && i < shape->rank; i++)
        row = weft_arena_printf(arena, "%sx%" PRId64, row, shape->dims[i]);
    const char *word = weft_shell_word(arena, name);
    WEFT_TRY_POINTER(row && word);
    bool is_slow = shuffles_slowly(r);
    double mebibytes = (double)slab_bytes(r) / 0x1p20;
    if (slab_bytes(r) > (is_slow ? BEARABLE_BYTES : MOST_SLAB_BYTES))
        return weft_refuse("is too large to keep decoded, and with chunks of %s each %s decodes "
                           "%.0f MiB; " RECHUNK "%s",
                           WEFT_SHAPE_TEXT(&r->layout.chunk), is_slow ? "shuffled row" : "read",
                           mebibytes, word, row, is_slow ? ", or pass --no-shuffle" : "");
    const char **note = &r->member.effort->slow_to_read;
    if (is_slow && !*note)
        WEFT_TRY_POINTER(
                *note = weft_arena_printf(
                    arena,
                    "%s: \"%s\" is too large to keep decoded, so each shuffled row decodes "
                    "%" PRId64 " (%.2g MiB); to read faster, " RECHUNK,
                    path, name, r->extent, mebibytes, word, row));
    return NULL;
}

weft_status weft_fetch_by_slabs(weft_arena *arena, const weft_hdf5_module *hdf5,
                                const weft_member *member, const weft_hdf5_layout *layout,
                                weft_array_part *part) {
    weft_effort *effort = member->effort;
    reader *r;
    WEFT_TRY(find_cache(arena, hdf5, effort));
    WEFT_TRY_NEW(arena, r, 1);
    *r = (reader){effort->slabs, *member, .layout = *layout};
    WEFT_TRY(weft_arena_defer(arena, close_dataset, r));
    size_t size = weft_bytes_of(layout->dtype, &layout->shape);
    bool fits_memory = size <= WEFT_INFLATED_IN_MEMORY_BYTES - effort->in_memory;
    shape_slabs(r, fits_memory);
    bool is_worth_keeping = fits_memory || shuffles_slowly(r) || slab_bytes(r) > MOST_SLAB_BYTES;
    if (is_worth_keeping && weft_passes(weft_check_inflation(effort, size)))
        WEFT_TRY(weft_inflate_buffer(arena, effort, size, &r->kept));
    else
        WEFT_TRY(check_cost(arena, r, part->path));
    int64_t runs = weft_shape_count(&layout->shape) / r->run_elements;
    WEFT_TRY_NEW(arena, r->slabs, runs * r->slabs_per_run);
    part->fetch = fetch;
    part->fetcher = r;
    return NULL;
}
