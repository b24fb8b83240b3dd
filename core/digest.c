/* Each block's checksum seeds that of the next. */
#include "core/digest.h"

#include "core/checksum.h"
#include "core/clock.h"

#define BLOCK_BYTES ((size_t)4 << 20)

static bool add_block(weft_digest *digest, weft_mapping *file, size_t at) {
    size_t size = file->bytes.size - at < BLOCK_BYTES ? file->bytes.size - at : BLOCK_BYTES;
    uint64_t checksum = weft_checksum(file->bytes.data + at, size, digest->checksum);
    weft_file_forget(file->bytes.data + at, size);
    if (!weft_passes(weft_mapping_check(file, NULL)))
        return false;
    digest->checksum = checksum;
    digest->bytes += (int64_t)size;
    return true;
}

bool weft_digest_extend(weft_digest *digest, weft_mappings files, int64_t until, double deadline) {
    int64_t start = 0;
    digest->stamp = weft_digest_stamp(files);
    for (int i = 0; i < files.count; i++) {
        int64_t end = start + (int64_t)files.items[i]->bytes.size;
        while (digest->bytes < end && digest->bytes < until) {
            if (weft_now() > deadline)
                return false;
            if (!add_block(digest, files.items[i], (size_t)(digest->bytes - start)))
                return true;
        }
        start = end;
    }
    return true;
}

uint64_t weft_digest_stamp(weft_mappings files) {
    uint64_t stamp = 0;
    for (int i = 0; i < files.count; i++)
        stamp = weft_checksum(&files.items[i]->stamp, sizeof stamp, stamp);
    return stamp;
}
