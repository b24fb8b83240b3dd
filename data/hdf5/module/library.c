/* Turning libhdf5's errors into weft's. */
#include "data/hdf5/module/library.h"

#include <stdio.h>

typedef struct cause {
    char text[200];
} cause;

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *error, void *context) {
    cause *kept = context;
    if (depth == 0 && error->desc)
        (void)snprintf(kept->text, sizeof kept->text, "%s", error->desc);
    return 0;
}

weft_status weft_hdf5_damaged(void) {
    cause found = {"libhdf5 gives no cause"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &found);
    return weft_refuse("is truncated, corrupt, still being written, or of a format newer than "
                       "libhdf5 %d.%d (%s); copy it again, or save it without libver=\"latest\"",
                       H5_VERS_MAJOR, H5_VERS_MINOR, found.text);
}
