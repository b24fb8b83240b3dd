/* The record is written before best.onnx is replaced, and the job may be killed in between. So it
 * has both the new loss and the old, with the identity of the old file to tell which applies. */
#include "trainer/run_folder/best.h"

#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/fingerprint.h"

/* A number that changes when the file is replaced, or 0 if the file is absent. */
static weft_status identify(const char *path, json_int_t *identity) {
    struct stat facts;
    *identity = 0;
    if (stat(path, &facts))
        return errno == ENOENT ? NULL : weft_fail("%s: %s", path, strerror(errno));
    *identity = (json_int_t)weft_checksum(&facts.st_mtim, sizeof facts.st_mtim, facts.st_ino);
    return NULL;
}

static weft_status write_text(weft_arena *arena, const char *path, char *text) {
    weft_new_file *file;
    WEFT_TRY_POINTER(text);
    WEFT_TRY(weft_arena_defer(arena, free, text));
    WEFT_TRY(weft_file_create(arena, path, &file));
    WEFT_TRY(weft_file_write(file, text, strlen(text)));
    return weft_file_commit(file);
}

/* Consumes the record, which is NULL if memory ran out. */
static weft_status write_record(const weft_run_files *files, json_t *record) {
    weft_arena arena = {0};
    weft_status status = write_text(&arena, files->best_record, json_dumps(record, 0));
    weft_arena_release(&arena);
    json_decref(record);
    return status;
}

/* 0 for a run without validation data. */
static json_int_t validation_fingerprint(const weft_run_state *run) {
    const weft_files_setting *files = run->settings->validation_data;
    return files ? (json_int_t)files->fingerprint : 0;
}

/* JSON has no infinity, so an infinite loss is null. */
weft_status weft_best_announce(const weft_run_files *files, const weft_run_state *run,
                               double loss) {
    json_int_t replaced;
    uint64_t identity;
    WEFT_TRY(weft_settings_identify(run->settings, &identity));
    WEFT_TRY(identify(files->best_model, &replaced));
    return write_record(files, json_pack("{so? sI sI sI so?}", "val_loss", json_real(loss), "run",
                                         (json_int_t)identity, "val_data",
                                         validation_fingerprint(run), "replaced_file", replaced,
                                         "replaced_val_loss", json_real(run->best_loss)));
}

weft_status weft_best_mark_obsolete(const weft_run_files *files) {
    return write_record(files, json_pack("{sb}", "obsolete", true));
}

/* *record is NULL if there is none. */
static weft_status read_record(const weft_run_files *files, json_t **record) {
    weft_arena arena = {0};
    weft_bytes text;
    weft_status status = weft_file_read_all(&arena, files->best_record, &text);
    *record = status ? NULL : json_loadb((const char *)text.data, text.size, 0, NULL);
    weft_arena_release(&arena);
    if (weft_status_code(status) != WEFT_REFUSED)
        return status;
    weft_status_free(status);
    return NULL;
}

static json_int_t integer(const json_t *record, const char *key) {
    return json_integer_value(json_object_get(record, key));
}

weft_status weft_best_read(const weft_run_files *files, const weft_run_state *run,
                           weft_best *best) {
    json_t *record;
    json_int_t present, validation = validation_fingerprint(run);
    uint64_t identity;
    WEFT_TRY(weft_settings_identify(run->settings, &identity));
    WEFT_TRY(identify(files->best_model, &present));
    WEFT_TRY(read_record(files, &record));
    bool replaced = present != integer(record, "replaced_file");
    const json_t *loss = json_object_get(record, replaced ? "val_loss" : "replaced_val_loss");
    bool known = present && json_is_number(loss);
    *best =
        (weft_best){.loss = known ? json_number_value(loss) : INFINITY,
                    .same_run = known && integer(record, "run") == (json_int_t)identity,
                    .other_data = known && validation && integer(record, "val_data") != validation,
                    .obsolete = json_is_true(json_object_get(record, "obsolete"))};
    json_decref(record);
    return NULL;
}
