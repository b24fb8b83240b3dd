/* Finding a process's control groups through its files `cgroup` and `mountinfo`, and reading their
 * limits. A host may mount both versions, each with some of the controllers. */
#include "devices/cpu/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Version 1 writes "no limit" as a number near 2^63. */
#define LARGEST_LIMIT 0x1p60

static const char *const controllers[] = {[WEFT_MEMORY_BYTES] = "memory", [WEFT_CPU_QUOTA] = "cpu"};

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

/* The file's first or second word. Infinite if that is "max", -1 or missing. */
static double number_in(const char *folder, const char *name, bool second) {
    char text[64] = "", *rest;
    FILE *file = open_in(folder, name);
    if (!file)
        return INFINITY;
    long long number = strtoll(fgets(text, sizeof text, file) ? text : "", &rest, 10);
    (void)fclose(file);
    number = second ? strtoll(rest, NULL, 10) : number;
    return number > 0 ? (double)number : INFINITY;
}

/* Infinite or NaN if the group sets no limit. */
static double limit_of(const char *group, weft_resource resource, bool version_2) {
    if (resource == WEFT_MEMORY_BYTES) /* past memory.high a process lives, but is throttled */
        return version_2 ? fmin(number_in(group, "memory.max", false),
                                number_in(group, "memory.high", false))
                         : number_in(group, "memory.limit_in_bytes", false);
    return version_2 ? number_in(group, "cpu.max", false) / number_in(group, "cpu.max", true)
                     : number_in(group, "cpu.cfs_quota_us", false) /
                           number_in(group, "cpu.cfs_period_us", false);
}

/* Whether a comma-separated list contains the word. */
static bool lists(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *at = list; (at = strstr(at, word)) != NULL; at += length)
        if ((at == list || at[-1] == ',') && (!at[length] || at[length] == ','))
            return true;
    return false;
}

/* Lines are ID:CONTROLLERS:PATH. The line of version 2 names no controller, and stands for every
 * controller that no line of version 1 names. */
static bool find_group(const char *process, const char *controller, char *path, bool *version_2) {
    FILE *file = open_in(process, "cgroup");
    char line[PATH_MAX];
    path[0] = '\0';
    *version_2 = true;
    while (file && *version_2 && fgets(line, sizeof line, file)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        const char *names = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*names || lists(names, controller))) {
            memcpy(path, group, strlen(group) + 1);
            *version_2 = !*names;
        }
    }
    if (file)
        (void)fclose(file);
    return path[0] == '/';
}

/* mountinfo writes a space or a backslash in a path as a backslash and three octal digits. */
static char *unescape(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++) {
        bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to++ = (char)(escaped ? strtol((char[4]){from[1], from[2], from[3]}, NULL, 8) : *from);
        from += escaped ? 3 : 0;
    }
    *to = '\0';
    return text;
}

typedef struct mount {
    const char *root; /* the group that appears at `point`; a container sees only its own */
    const char *point, *type, *options;
} mount;

/* Lines are ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS. */
static bool parse_mount(char *line, mount *found) {
    char *words[5], *tail = strstr(line, " - ");
    for (int i = 0; i < 5; i++)
        words[i] = strsep(&line, " ");
    if (!tail || !line || line > tail)
        return false;
    tail += strlen(" - ");
    *found = (mount){unescape(words[3]), unescape(words[4]), strsep(&tail, " "), NULL};
    (void)strsep(&tail, " ");
    found->options = strsep(&tail, "\n");
    return found->options != NULL;
}

/* Writes the group's folder. Returns the length of the mount point that it starts with, or 0. */
static size_t find_folder(const char *process, const char *controller, const char *group,
                          bool version_2, char *folder) {
    FILE *file = open_in(process, "mountinfo");
    char *line = NULL;
    size_t room = 0, top = 0;
    while (file && !top && getline(&line, &room, file) > 0) {
        mount m;
        if (!parse_mount(line, &m) || strcmp(m.type, version_2 ? "cgroup2" : "cgroup") != 0 ||
            !(version_2 || lists(m.options, controller)))
            continue;
        size_t shared = strcmp(m.root, "/") != 0 ? strlen(m.root) : 0;
        if (!strncmp(group, m.root, shared) && (!group[shared] || group[shared] == '/') &&
            snprintf(folder, PATH_MAX, "%s%s", m.point, group[1] ? group + shared : "") < PATH_MAX)
            top = strlen(m.point);
    }
    free(line);
    if (file)
        (void)fclose(file);
    return top;
}

void weft_cgroup_find_limits(const char *process, weft_resource resource, weft_limit *limits) {
    char group[PATH_MAX], folder[PATH_MAX];
    bool version_2;
    if (!find_group(process, controllers[resource], group, &version_2))
        return;
    size_t top = find_folder(process, controllers[resource], group, version_2, folder);
    for (int count = 0; top && count < WEFT_MAX_LIMITS; *strrchr(folder, '/') = '\0') {
        struct stat facts;
        double amount = limit_of(folder, resource, version_2);
        if (amount > 0 && amount < LARGEST_LIMIT && stat(folder, &facts) == 0)
            limits[count++] = (weft_limit){facts.st_ino, amount};
        if (strlen(folder) <= top)
            return;
    }
}
