/* Reading the HDF5 datasets that cannot be mapped, through a cache of decoded slabs.
 *
 * A slab is a run of values that is contiguous in row-major order and is made of whole chunks, such
 * as all the chunks of some rows. So decoding each slab once decodes each chunk once. */
#ifndef WEFT_DATA_HDF5_SLABS_H
#define WEFT_DATA_HDF5_SLABS_H

#include "data/format.h"
#include "data/hdf5/module.h"

/* Of all the slabs of a data set that are not kept for good. */
#define WEFT_SLAB_CACHE_BYTES ((size_t)256 << 20)

/* Sets the part's `fetch`. Reads no value yet. Refuses chunks that could not be read in bounded
 * memory or in any reasonable time. */
WEFT_CHECKED weft_status weft_fetch_by_slabs(weft_arena *arena, const weft_hdf5_module *hdf5,
                                             const weft_member *member,
                                             const weft_hdf5_layout *layout, weft_array_part *part);

#endif
