/* How long the coordinator reads, while the other ranks wait. */
#include "trainer/resume/audit.h"

#include <math.h>

#include "core/clock.h"

/* A job may read for this long, and for this share of its time besides. */
#define FIRST_SECONDS 1.0
#define SHARE_OF_TIME 0.01
/* The ranks meet this often, so that none takes the coordinator for hung. */
#define SECONDS_BETWEEN_MEETINGS 1.0

/* Does some of a task by the deadline, and says whether it is done. */
typedef weft_status task(void *context, double deadline, bool *done);

static weft_status work_on(weft_job *job, task *work, void *context, double seconds) {
    double end = weft_now() + seconds;
    for (bool over = false; !over;) {
        double meeting = fmin(end, weft_now() + SECONDS_BETWEEN_MEETINGS);
        WEFT_TRY(
            weft_job_agree(job, weft_is_coordinator(job) ? work(context, meeting, &over) : NULL));
        over = over || meeting == end;
        WEFT_TRY(weft_comm_broadcast(job->comm, &over, sizeof over));
    }
    return NULL;
}

static weft_status verify(void *dataset, double deadline, bool *done) {
    return weft_dataset_verify(dataset, deadline, done);
}

weft_status weft_audit_data(weft_job *job, weft_dataset *data) {
    WEFT_TRY(work_on(job, verify, data, INFINITY));
    return weft_job_agree(job, weft_dataset_check_unchanged(data));
}

typedef struct progress {
    const weft_audit *audit;
    weft_run_state *state;
} progress;

/* The model comes first, since its file may be written over once the run has started. */
static weft_status read_on(void *context, double deadline, bool *done) {
    const progress *p = context;
    const weft_audit *audit = p->audit;
    *done = weft_digest_extend(&p->state->model, weft_onnx_file_mappings(audit->session->file),
                               INT64_MAX, deadline);
    if (*done)
        WEFT_TRY(weft_dataset_verify(audit->validation, deadline, done));
    if (*done)
        WEFT_TRY(weft_dataset_verify(audit->data, deadline, done));
    *done = *done && weft_digest_extend(&p->state->data, weft_dataset_mappings(audit->data),
                                        INT64_MAX, deadline);
    return NULL;
}

weft_status weft_audit_continue(weft_audit *audit, bool hurry, weft_run_state *state) {
    weft_job *job = audit->session->job;
    double start = weft_now();
    double share = hurry ? 0 : SHARE_OF_TIME * (start - audit->started_at);
    WEFT_TRY(
        work_on(job, read_on, &(progress){audit, state}, FIRST_SECONDS + share - audit->seconds));
    audit->seconds += weft_now() - start;
    return weft_job_agree(job, weft_dataset_check_unchanged(audit->data));
}

typedef struct comparison {
    const char *checkpoint, *what;
    weft_mappings files;
    const weft_digest *stored;
    weft_digest found;
} comparison;

static weft_status compare(void *context, double deadline, bool *done) {
    comparison *c = context;
    *done = true;
    if (!c->files.count || !c->stored->bytes)
        return NULL;
    if (c->stored->stamp == weft_digest_stamp(c->files))
        c->found = *c->stored;
    *done = weft_digest_extend(&c->found, c->files, c->stored->bytes, deadline);
    if (!*done || c->found.checksum == c->stored->checksum)
        return NULL;
    return weft_refuse(
        "cannot resume from %s: %s (%s%s) has changed; give what that run was given, "
        "or choose another --out",
        c->checkpoint, c->what, c->files.items[0]->path, c->files.count > 1 ? " and more" : "");
}

weft_status weft_audit_compare(const weft_audit *audit, const weft_manifest *manifest,
                               weft_run_state *state) {
    const weft_session *session = audit->session;
    comparison model = {manifest->folder, "the model", .stored = &manifest->state.model};
    comparison data = {manifest->folder, "--data", weft_dataset_mappings(audit->data),
                       .stored = &manifest->state.data};
    if (session->file)
        model.files = weft_onnx_file_mappings(session->file);
    WEFT_TRY(work_on(session->job, compare, &model, INFINITY));
    WEFT_TRY(work_on(session->job, compare, &data, INFINITY));
    state->model = model.found;
    state->data = data.found;
    return NULL;
}
