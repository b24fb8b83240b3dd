/* Each transform copies one picture between its place in the batch and a spare one, which stays in
 * the cache. */
#include "data/augment/augmenter.h"

#include <stdlib.h>

#include "core/random.h"
#include "data/column.h"
#include "data/format.h"

/* Among a step's streams. Those of the model's random nodes count from 0. */
#define AUGMENTATION_STREAM (UINT64_C(1) << 63)

typedef struct scratch {
    char *spare;   /* a picture */
    float *floats; /* a picture of another type, while it is interpolated */
    weft_resize_scratch resize;
} scratch;

struct weft_augmenter {
    weft_augmentation how;
    weft_picture_shape shape;
    weft_dtype dtype;
    size_t bytes;  /* of a picture */
    bool mixes;    /* resizing interpolates */
    char *padding; /* a whole picture of it */
    scratch *threads;
};

/* PyTorch's pictures are floats or bytes. Other integers are class numbers or ids. */
static bool holds_intensities(weft_dtype dtype) {
    return weft_dtype_is_float(dtype) || dtype == WEFT_U8;
}

/* The padding is read as the data is, so it is converted, normalized by channel, and checked. */
static weft_status make_padding(weft_arena *arena, weft_column column, weft_augmenter *a) {
    bool holds_classes = column.classes > 0 && !column.probabilities;
    if (!a->how.has_fill && !holds_classes && !holds_intensities(a->dtype) && a->dtype != WEFT_BOOL)
        return weft_refuse("it is read as %s, so 0 may be a class and no padding; add fill:NUMBER, "
                           "such as fill:-100 for what PyTorch's cross-entropy ignores",
                           weft_dtype_name(a->dtype));
    double *values, fill = a->how.has_fill ? a->how.fill
                           : holds_classes ? (double)column.ignored
                                           : 0;
    int64_t count = weft_picture_elements(&a->shape);
    WEFT_TRY_NEW(arena, values, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = fill;
    weft_array_part part = {"its padding", .data = (const uint8_t *)values, .dtype = WEFT_F64,
                            .shape = WEFT_SHAPE(1, count)};
    weft_array array = {"fill", part.path, part.shape, &part, .part_count = 1};
    column.array = &array;
    WEFT_TRY_POINTER(a->padding = weft_arena_alloc(arena, 1, a->bytes));
    return weft_column_read(&column, 0, 1, a->padding);
}

static weft_status make_scratch(weft_arena *arena, const weft_augmenter *a, scratch *own) {
    int64_t line = a->shape.width * a->shape.depth;
    WEFT_TRY_POINTER(own->spare = weft_arena_alloc(arena, 1, a->bytes));
    if (!weft_augmentation_has(&a->how, WEFT_RESIZED_CROP))
        return NULL;
    WEFT_TRY_NEW(arena, own->resize.taps, line);
    WEFT_TRY_NEW(arena, own->resize.lines, a->shape.height * line);
    if (a->dtype != WEFT_F32)
        WEFT_TRY_NEW(arena, own->floats, weft_picture_elements(&a->shape));
    return NULL;
}

weft_status weft_augmenter_open(weft_arena *arena, const weft_augmentation *how,
                                weft_picture_shape shape, const weft_column *column, int threads,
                                const weft_augmenter **augmenter) {
    weft_augmenter *a;
    WEFT_TRY_NEW(arena, a, 1);
    *a = (weft_augmenter){*how, shape, column->dtype,
                          (size_t)weft_picture_elements(&shape) * weft_dtype_size(column->dtype),
                          .mixes = !how->nearest && holds_intensities(column->dtype)};
    WEFT_TRY_NEW(arena, a->threads, threads);
    for (int i = 0; i < threads; i++)
        WEFT_TRY(make_scratch(arena, a, &a->threads[i]));
    *augmenter = a;
    return weft_augmentation_has(how, WEFT_PAD_CROP) ? make_padding(arena, *column, a) : NULL;
}

static size_t pixel_bytes(const weft_augmenter *a) {
    return (size_t)a->shape.depth * weft_dtype_size(a->dtype);
}

static inline void mirror_lines(const weft_picture_shape *shape, size_t pixel,
                                const char *restrict from, char *restrict to) {
    size_t width = (size_t)shape->width;
    for (int64_t y = 0; y < shape->planes * shape->height; y++) {
        for (size_t x = 0; x < width; x++)
            memcpy(to + x * pixel, from + (width - 1 - x) * pixel, pixel);
        from += width * pixel;
        to += width * pixel;
    }
}

/* With a size that the compiler knows, a pixel's memcpy is a move or two. */
static void flip(const weft_augmenter *a, const char *from, char *to) {
    size_t pixel = pixel_bytes(a);
    if (pixel == sizeof(float))
        mirror_lines(&a->shape, sizeof(float), from, to);
    else if (pixel == 3 * sizeof(float))
        mirror_lines(&a->shape, 3 * sizeof(float), from, to);
    else if (pixel == sizeof(int64_t))
        mirror_lines(&a->shape, sizeof(int64_t), from, to);
    else if (pixel == sizeof(weft_bf16))
        mirror_lines(&a->shape, sizeof(weft_bf16), from, to);
    else
        mirror_lines(&a->shape, pixel, from, to);
}

static void pad_and_crop(const weft_augmenter *a, weft_box box, const char *from, char *to) {
    int64_t height = a->shape.height, width = a->shape.width, pixel = (int64_t)pixel_bytes(a);
    /* The part of the box that shows the picture, in the box's own coordinates. */
    int64_t top = box.top < 0 ? -box.top : 0, lines = height - llabs(box.top);
    int64_t left = box.left < 0 ? -box.left : 0, columns = width - llabs(box.left);
    memcpy(to, a->padding, a->bytes);
    for (int64_t p = 0; p < a->shape.planes && columns > 0; p++)
        for (int64_t y = p * height + top; y < p * height + top + lines; y++)
            memcpy(to + (y * width + left) * pixel,
                   from + ((y + box.top) * width + left + box.left) * pixel,
                   (size_t)(columns * pixel));
}

static void resize(const weft_augmenter *a, const scratch *own, weft_box box, const void *from,
                   void *to) {
    int64_t count = weft_picture_elements(&a->shape);
    if (!a->mixes) {
        weft_resize_nearest(&a->shape, box, weft_dtype_size(a->dtype), from, to, own->resize);
    } else if (a->dtype == WEFT_F32) {
        weft_resize_bilinear(&a->shape, box, from, to, own->resize);
    } else {
        weft_convert(own->floats, WEFT_F32, from, a->dtype, count);
        weft_resize_bilinear(&a->shape, box, own->floats, own->floats, own->resize);
        for (int64_t i = 0; a->dtype == WEFT_U8 && i < count; i++)
            own->floats[i] += 0.5F; /* converting truncates */
        weft_convert(to, a->dtype, own->floats, WEFT_F32, count);
    }
}

/* Returns false, and writes nothing, if the draw leaves the picture as it is. */
static bool transform(const weft_augmenter *a, const scratch *own, weft_transform t, uint64_t key,
                      const char *from, char *to) {
    int64_t height = a->shape.height, width = a->shape.width;
    if (t.kind == WEFT_PAD_CROP)
        pad_and_crop(a, weft_draw_padded_crop(key, height, width, (int64_t)t.amount), from, to);
    else if (t.kind == WEFT_RESIZED_CROP)
        resize(a, own, weft_draw_resized_crop(key, height, width, t.amount), from, to);
    else if (weft_draw_flip(key))
        flip(a, from, to);
    else
        return false;
    return true;
}

/* A transform's stream goes by its kind, so two arrays flip together whatever else each lists. */
static void augment_one(const weft_augmenter *a, const scratch *own, uint64_t key, char *picture) {
    uint64_t earlier[WEFT_TRANSFORM_KINDS] = {0};
    char *latest = picture;
    for (const weft_transform *t = a->how.transforms; t < a->how.transforms + a->how.count; t++) {
        char *other = latest == picture ? own->spare : picture;
        uint64_t stream = weft_random_key(weft_random_key(key, t->kind), earlier[t->kind]++);
        latest = transform(a, own, *t, stream, latest, other) ? other : latest;
    }
    if (latest != picture)
        memcpy(picture, latest, a->bytes);
}

void weft_augment(const weft_augmenter *augmenter, int thread, uint64_t step_key, int64_t first,
                  int64_t count, void *pictures) {
    uint64_t key = weft_random_key(step_key, AUGMENTATION_STREAM);
    for (int64_t i = 0; i < count; i++)
        augment_one(augmenter, &augmenter->threads[thread],
                    weft_random_key(key, (uint64_t)(first + i)),
                    (char *)pictures + (size_t)i * augmenter->bytes);
}
