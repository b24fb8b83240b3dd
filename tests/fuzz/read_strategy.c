/* The file that --plan names, in either version. */
#include "tests/fuzz/readers.h"
#include "trainer/session/strategy_file.h"

weft_status read_strategy(weft_arena *arena, const char *folder, weft_bytes input) {
    const char *path;
    WEFT_TRY(put_input(arena, folder, "plan", input, &path));
    return weft_strategy_file_read(path, &(weft_strategy_options){0});
}
