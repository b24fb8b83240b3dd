/* What --help prints. */
#include "launch/help.h"

#include <stdio.h>

#include "launch/flags.h"

static void print_flag(const weft_flag *flag) {
    enum {
        HELP_COLUMN = 26
    };
    int width =
        printf("  --%s%s%s", flag->name, flag->value ? " " : "", flag->value ? flag->value : "");
    if (width > HELP_COLUMN - 2) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", flag->help);
}

static void print_example(const weft_example *example) {
    printf("  # %s\n  ", example->purpose);
    for (const char *c = example->lines; *c; c++)
        printf("%c%s", *c, *c == '\n' ? "  " : "");
    puts("\n");
}

void weft_print_help(weft_command command) {
    const weft_command_def *shown = weft_commands;
    while (shown->command != command)
        shown++;
    printf("Usage: %s %s%s[FLAG...]\n\n%s.\n\n", shown->name, shown->usage,
           *shown->usage ? " " : "", shown->summary);
    if (command == WEFT_COMMAND_NONE) {
        puts("Commands, each with its own --help:");
        for (const weft_command_def *other = weft_commands + 1; other->name; other++)
            printf("  %-14s%s\n", other->name, other->summary);
        putchar('\n');
    }
    puts("Examples:");
    for (const weft_example *example = shown->examples; example->purpose; example++)
        print_example(example);
    puts("Flags, with any default in brackets:");
    for (const weft_flag *flag = weft_flags; flag->name; flag++)
        if (flag->commands & command)
            print_flag(flag);
}
