/* weft_export: a checkpoint's weights, in the model that it was trained from. */
#include "trainer/export.h"
#include "api/options.h"

weft_status weft_export(const weft_export_options *options, int64_t *step) {
    weft_export_options complete = WEFT_EXPORT_OPTIONS;
    WEFT_TRY(weft_copy_options(&complete, options));
    if (!complete.model || !complete.checkpoint || !complete.out)
        return weft_refuse("an export needs a model, a checkpoint and a path to write to");
    weft_arena arena = {0};
    weft_status status = weft_export_checkpoint(&arena, &complete, step);
    weft_arena_release(&arena);
    return status;
}
