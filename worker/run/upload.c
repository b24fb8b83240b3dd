/* The parts of a run, on the host and on a device with streams. */
#include "worker/run/upload.h"

#include "worker/run/run.h"
#include "worker/run/streamed.h"

weft_status weft_program_await_upload(const weft_program *program) {
    const weft_streamed *streamed = program->streamed;
    return streamed ? weft_streams_wait(streamed->worker->streams, streamed->uploaded) : NULL;
}

weft_status weft_program_upload(const weft_program *program) {
    weft_streamed *streamed = program->streamed;
    return streamed ? weft_streamed_upload(streamed) : NULL;
}

weft_status weft_program_run_uploaded(const weft_program *program,
                                      weft_status (*meanwhile)(void *context), void *context) {
    weft_streamed *streamed = program->streamed;
    return streamed ? weft_streamed_run(streamed, (weft_callback){meanwhile, context})
                    : weft_program_run(program);
}
