/* Prints two bash functions: one lists what the tables allow, and one completes a word from that.
 */
#include "launch/completion.h"

#include <stdio.h>
#include <string.h>

#include "launch/flags.h"

/* bash breaks --flag=VALUE and NAME=FILE at each =, and replaces only what follows the last. */
static const char completer[] =
    "_weft() {\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} offer\n"
    "    local command=${COMP_WORDS[1]}\n"
    "    [[ $COMP_CWORD != 1 && $command != -* ]] || command=''\n"
    "    if [[ $word == = || $previous == = ]]; then\n"
    "        [[ $word == = ]] && word='' || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "        [[ $previous == -* ]] || previous=--data # the FILE of a NAME=FILE\n"
    "    elif [[ $word == -* ]]; then\n"
    "        previous=-\n"
    "    fi\n"
    "    _weft_offer \"$command $previous\"\n"
    "    COMPREPLY=()\n"
    "    case $offer in\n"
    "    FILE) compopt -o default 2>/dev/null ;;\n"
    "    DIR) compopt -o dirnames 2>/dev/null ;;\n"
    "    MODEL)\n"
    "        compopt -o filenames -o plusdirs 2>/dev/null\n"
    "        mapfile -t COMPREPLY < <(compgen -f -X '!*.onnx' -- \"$word\")\n"
    "        ;;\n"
    "    *) mapfile -t COMPREPLY < <(compgen -W \"$offer\" -- \"$word\") ;;\n"
    "    esac\n"
    "    return 0\n"
    "}\n"
    "complete -F _weft weft\n";

/* Prints FILE or DIR for a flag that takes a path, and otherwise its literal choices. */
static void print_values(const char *value) {
    if (strstr(value, "FILE") || strstr(value, "DIR")) {
        fputs(strstr(value, "FILE") ? "FILE" : "DIR", stdout);
        return;
    }
    for (const char *gap = ""; *value; value += *value == '|') {
        size_t length = strcspn(value, "|");
        if (strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789-") == length) {
            printf("%s%.*s", gap, (int)length, value);
            gap = " ";
        }
        value += length;
    }
}

static void print_cases(const weft_command_def *command) {
    const char *word = weft_command_word(command);
    for (const weft_flag *flag = weft_flags; flag->name; flag++)
        if (flag->commands & command->command && flag->value) {
            printf("    '%s --%s') offer='", word, flag->name);
            print_values(flag->value);
            puts("' ;;");
        }
    printf("    '%s -') offer='", word);
    for (const weft_flag *flag = weft_flags; flag->name; flag++)
        if (flag->commands & command->command)
            printf("--%s ", flag->name);
    const char *operand = command->command == WEFT_COMMAND_PREPARE ? "FILE" : "";
    printf("' ;;\n    '%s '*) offer='%s", word, command->takes_model ? "MODEL" : operand);
    for (const weft_command_def *other = weft_commands + 1; !*word && other->name; other++)
        printf("%s ", weft_command_word(other));
    puts("' ;;");
}

void weft_print_completion(void) {
    puts("# Completion of weft(1) for bash, from `weft --generate bash`.\n\n"
         "# Sets `offer` for \"COMMAND PREVIOUS-WORD\", or for \"COMMAND -\" within a flag.\n"
         "_weft_offer() {\n"
         "    case $1 in");
    for (const weft_command_def *command = weft_commands; command->name; command++)
        print_cases(command);
    printf("    *) offer='' ;;\n    esac\n}\n\n%s", completer);
}
