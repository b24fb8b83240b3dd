/* Weights pass from their holders through the coordinator into the file, a chunk at a time. */
#include "trainer/session/saving.h"

#include <string.h>

#include "checkpoint/write.h"
#include "ops/training/update.h"
#include "worker/collect.h"

typedef struct saving {
    weft_onnx_file *file;
    const char *path;
    bool averaged;
    weft_collector *collector;
    weft_arena scratch;
} saving;

/* The loss is checked before each update, so only this sees what the last one did. */
static bool has_diverged(weft_dtype dtype, const weft_chunk *chunk, const char *original) {
    double block[512];
    size_t size = chunk->element_size;
    const char *weights = chunk->data;
    for (int64_t first = 0; first < chunk->count; first += WEFT_COUNT_OF(block)) {
        int64_t left = chunk->count - first;
        int64_t length = left < WEFT_COUNT_OF(block) ? left : WEFT_COUNT_OF(block);
        weft_convert(block, WEFT_F64, weights + (size_t)first * size, dtype, length);
        for (int64_t i = 0; i < length; i++) {
            size_t at = (size_t)(first + i) * size;
            if (!isfinite(block[i]) && memcmp(weights + at, original + at, size) != 0)
                return true;
        }
    }
    return false;
}

static weft_status fetch(void *context, const weft_onnx_initializer *initializer,
                         const weft_chunk *chunk) {
    saving *s = context;
    const void *original = weft_onnx_chunk(initializer, chunk->first).data;
    bool found = false;
    if (s->averaged && initializer->use == WEFT_ONNX_PARAMETER) {
        const char *name =
            weft_arena_printf(&s->scratch, "%s" WEFT_AVERAGE_SUFFIX, initializer->name);
        WEFT_TRY_POINTER(name);
        WEFT_TRY(weft_collect(s->collector, name, chunk, &found));
    }
    if (!found)
        WEFT_TRY(weft_collect(s->collector, initializer->name, chunk, &found));
    if (!found) {
        memcpy(chunk->data, original, weft_chunk_bytes(chunk));
        WEFT_TRY(weft_onnx_check_intact(s->file, initializer));
    }
    if (weft_onnx_changes(initializer) && has_diverged(initializer->dtype, chunk, original))
        return weft_fail(
            "\"%s\" has become NaN or infinite, so the model is not saved; " WEFT_DIVERGENCE_ADVICE,
            initializer->original_name);
    return NULL;
}

static weft_status write_model(void *context, weft_collector *collector) {
    saving *s = context;
    s->collector = collector;
    return weft_onnx_save(s->file, s->path, WEFT_INLINE_WEIGHT_BYTES, fetch, s);
}

static weft_status save(weft_session *session, const char *path, bool averaged) {
    saving s = {.file = session->file, .path = path, .averaged = averaged};
    weft_status status = weft_worker_collect(session->worker, write_model, &s);
    weft_arena_release(&s.scratch);
    return weft_job_agree(session->job, status);
}

weft_status weft_session_save(weft_session *session, const char *path) {
    return save(session, path, false);
}

weft_status weft_session_save_average(weft_session *session, const char *path) {
    return save(session, path, true);
}
