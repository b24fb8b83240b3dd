/* A run's weft-config.json, whose text its caller gives. Only the coordinator calls these. */
#ifndef WEFT_TRAINER_RUN_FOLDER_CONFIG_FILE_H
#define WEFT_TRAINER_RUN_FOLDER_CONFIG_FILE_H

#include "trainer/folder.h"

/* With no text it removes the file, which would describe another job. */
WEFT_CHECKED weft_status weft_config_file_write(const weft_run_files *files, const char *text);

/* Afterwards `to` has the same file as `from`, or likewise none. */
WEFT_CHECKED weft_status weft_config_file_copy(const weft_run_files *from,
                                               const weft_run_files *to);

#endif
