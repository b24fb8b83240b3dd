/* Nothing in a model says whether a label is tied to places in a picture, so the user must. */
#include "trainer/loader/alignment.h"

#include <inttypes.h>

#include "core/shell.h"
#include "core/spelling.h"
#include "ops/training/loss.h"

bool weft_has_dense_rows(const weft_session *session, const weft_batch *batch, int index) {
    const weft_batch_input *input = &batch->inputs[index];
    return index >= session->signature.inputs.count || (input->has_rows && !input->ragged);
}

static weft_status check_name(const weft_session *session, const char *name) {
    weft_guess guess = {.typed = name};
    for (int i = 0; i < weft_batch_input_count(&session->signature); i++) {
        if (!weft_batch_input_is_read(&session->signature, i, WEFT_ACTION_STEP))
            continue;
        if (!strcmp(name, weft_array_name(session, i)))
            return NULL;
        weft_guess_consider(&guess, weft_array_name(session, i));
    }
    return weft_refuse("--augment: %s has no input \"%s\"%s, and the loss no such labels; `weft "
                       "inspect` lists the inputs",
                       session->model->path, name, WEFT_GUESS_TEXT(&guess));
}

weft_status weft_check_augmented_names(const weft_session *session) {
    for (int i = 0; i < session->augmentations.count; i++)
        WEFT_TRY(check_name(session, session->augmentations.items[i].name));
    return NULL;
}

/* A model that computes its own loss takes its labels as an input. */
static bool is_label(const weft_session *session, int index) {
    const char *name = weft_array_name(session, index);
    return !strcmp(name, WEFT_LABEL_NAME) ||
           weft_port_specs_find(session->signature.inputs, name) < 0;
}

/* The axes of a sample that have more than one entry; 0 if --augment names the array. */
static int unmentioned_axes(const weft_session *session, const weft_batch *batch, int index) {
    const weft_shape *shape = &batch->inputs[index].planned.shape;
    int count = 0;
    if (!weft_has_dense_rows(session, batch, index) ||
        weft_augmentation_find(session->augmentations, weft_array_name(session, index)))
        return 0;
    for (int axis = 1; axis < shape->rank; axis++)
        count += shape->dims[axis] > 1;
    return count;
}

/* A flip is the same at any resolution, but crops are drawn in pixels. */
static bool move_alike(const weft_preprocessing *a, const weft_preprocessing *b) {
    bool alike = a->augmentation.count == b->augmentation.count;
    bool same_size = a->picture.height == b->picture.height && a->picture.width == b->picture.width;
    for (int i = 0; alike && i < a->augmentation.count; i++) {
        weft_transform s = a->augmentation.transforms[i], t = b->augmentation.transforms[i];
        alike = s.kind == t.kind && s.amount == t.amount && (same_size || s.kind == WEFT_FLIP);
    }
    return alike;
}

/* `leader` is the first input that is augmented, or -1. */
static weft_status check_label(weft_arena *scratch, const weft_session *session,
                               const weft_preprocessing *arrays, int leader, int index) {
    const char *name = weft_array_name(session, index);
    if (leader < 0)
        return weft_refuse("--augment moves \"%s\" and no input, so they would not line up; give "
                           "the pictures' input the same transforms",
                           name);
    for (int i = leader; i < session->signature.inputs.count; i++)
        if (!is_label(session, i) && move_alike(&arrays[i], &arrays[index]))
            return NULL;
    const weft_preprocessing *own = &arrays[index], *other = &arrays[leader];
    const char *ours = weft_transforms_spell(scratch, &own->augmentation);
    const char *theirs = weft_transforms_spell(scratch, &other->augmentation);
    WEFT_TRY_POINTER(ours && theirs);
    return weft_refuse(
        "--augment gives \"%s\" %s on %" PRId64 " x %" PRId64 " pixels, but \"%s\" %s on %" PRId64
        " x %" PRId64 ", so they would not line up; give both the same transforms, and only flip "
        "if their sizes differ",
        name, ours, own->picture.height, own->picture.width, weft_array_name(session, leader),
        theirs, other->picture.height, other->picture.width);
}

static weft_status refuse_unmentioned(weft_arena *scratch, const weft_session *session,
                                      const weft_preprocessing *arrays, int leader, int index) {
    const char *name = weft_array_name(session, index);
    const char *word = weft_shell_word(scratch, name);
    const char *transforms = weft_transforms_spell(scratch, &arrays[leader].augmentation);
    WEFT_TRY_POINTER(word && transforms);
    return weft_refuse("--augment moves \"%s\" but not \"%s\", which may be a picture too, such as "
                       "a mask; pass --augment %s=%s to keep them in line, or --augment %s=none to "
                       "leave it as it is",
                       weft_array_name(session, leader), name, word, transforms, word);
}

weft_status weft_check_alignment(weft_arena *scratch, const weft_session *session,
                                 const weft_batch *batch, const weft_preprocessing *arrays) {
    int leader = -1;
    for (int i = session->signature.inputs.count - 1; i >= 0; i--)
        leader = arrays[i].augmentation.count && !is_label(session, i) ? i : leader;
    for (int i = 0; i < weft_batch_input_count(&session->signature); i++) {
        if (arrays[i].augmentation.count && is_label(session, i))
            WEFT_TRY(check_label(scratch, session, arrays, leader, i));
        if (leader >= 0 && unmentioned_axes(session, batch, i) >= 2)
            return refuse_unmentioned(scratch, session, arrays, leader, i);
    }
    return NULL;
}

void weft_note_unmoved_labels(const weft_session *session, const weft_batch *batch) {
    bool moves = false;
    for (int i = 0; i < session->augmentations.count; i++)
        moves |= session->augmentations.items[i].how.count > 0;
    for (int i = 0; moves && i < weft_batch_input_count(&session->signature); i++) {
        const char *name = weft_array_name(session, i);
        bool holds_classes =
            i >= session->signature.inputs.count &&
            weft_batch_input_spec(&session->signature, i)->loss == WEFT_LOSS_CROSS_ENTROPY;
        if (is_label(session, i) && !holds_classes && unmentioned_axes(session, batch, i))
            weft_job_note(session->job,
                          "--augment leaves \"%s\" as it is, which is wrong if it holds "
                          "coordinates or pixels; --augment %s=none says that it does not",
                          name, name);
    }
}
