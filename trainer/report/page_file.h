/* The file report.html. A user's own file of that name is never replaced or removed. */
#ifndef WEFT_TRAINER_REPORT_PAGE_FILE_H
#define WEFT_TRAINER_REPORT_PAGE_FILE_H

#include "trainer/report/page.h"

/* Fails unless the file is a report. */
WEFT_CHECKED weft_status weft_page_check_file(weft_arena *scratch, const char *path);

/* The caller has checked any file that is at the path. */
WEFT_CHECKED weft_status weft_page_save(weft_arena *scratch, const char *path,
                                        const weft_page *page);

/* Removes the file if it is a report. */
void weft_page_remove(const char *path);

#endif
