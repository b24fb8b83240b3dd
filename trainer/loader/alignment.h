/* Keeping a sample's arrays in line under --augment: a mask that stays where it is while its
 * picture moves trains a wrong model, and nothing else would show it. For the coordinator. */
#ifndef WEFT_TRAINER_LOADER_ALIGNMENT_H
#define WEFT_TRAINER_LOADER_ALIGNMENT_H

#include "trainer/loader/ports.h"

/* Refuses an --augment for an array that a step does not have. */
WEFT_CHECKED weft_status weft_check_augmented_names(const weft_session *session);

/* Refuses an array that may be a picture unless --augment says what to do with it, and labels that
 * would move otherwise than every input. */
WEFT_CHECKED weft_status weft_check_alignment(weft_arena *scratch, const weft_session *session,
                                              const weft_batch *batch,
                                              const weft_preprocessing *arrays);

/* Tells the user of labels that are no pictures, and may yet be places in one. */
void weft_note_unmoved_labels(const weft_session *session, const weft_batch *batch);

/* The name of one of a batch's arrays. */
static inline const char *weft_array_name(const weft_session *session, int index) {
    return weft_batch_input_spec(&session->signature, index)->name;
}

/* Whether the batch's array has a row for each sample, and is not ragged. */
bool weft_has_dense_rows(const weft_session *session, const weft_batch *batch, int index);

#endif
