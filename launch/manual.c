/* The man page: some prose, around the tables of commands and flags. */
#include "launch/manual.h"

#include <stdio.h>

#include "launch/flags.h"

static const char description[] =
    ".SH DESCRIPTION\n"
    ".B weft\n"
    "trains and runs an exported ONNX model.\n"
    "It differentiates the graph and partitions it itself: started alone it uses all cores, and\n"
    "under\n.BR mpirun (1)\nor\n.BR srun (1)\n"
    "any number of ranks gives the same result, up to rounding.\n"
    "Losses, optimizers and their defaults mean what they mean in PyTorch.\n"
    ".PP\n"
    "Data is arrays that are named as the model's inputs, and\n.B label\n"
    "for the targets; axis 0 counts samples.\n"
    ".BI \\-\\-data \" FILE\"\ngives those of an .npz or .safetensors file, and\n"
    ".BI \\-\\-data \" NAME\" = FILE\none, such as an .npy file's.\n"
    "Files that give the same name are joined in order.\n"
    ".PP\n"
    "A flag's value follows a space or =, and its default is in brackets below.\n"
    "Results go to standard output, and progress and messages to standard error, once for the "
    "job.\n";

static const char ending[] =
    ".SH EXIT STATUS\n"
    ".TP\n.B 0\nDone.\n"
    ".TP\n.B 1\nFailed while running, as when the loss becomes NaN.\n"
    ".TP\n.B 2\nRefused before any work: bad usage, bad input or an unsupported operator.\n"
    ".TP\n.B 75\nStopped after a checkpoint, by SIGUSR1, SIGTERM, SIGINT or\n"
    ".BR \\-\\-max\\-time .\n"
    "Under mpirun send SIGUSR1, as it follows the others with SIGKILL too soon.\n"
    ".SH ENVIRONMENT\n"
    ".TP\n.B WEFT_PYTHON\nThe Python for\n.BR \"weft prepare\" ,\n"
    "with numpy, pyarrow, pillow and tokenizers.\n"
    ".SH FILES\n"
    ".TP\n.IB DIR /model.onnx\nThe model with its trained weights.\n"
    ".TP\n.IB DIR /ema.onnx\nThe model with the weights' moving average, under\n.BR \\-\\-ema .\n"
    ".TP\n.IB DIR /metrics.jsonl\nA JSON object for each step and each validation.\n"
    ".TP\n.IB DIR /events.out.tfevents.*\nThe same figures, for TensorBoard.\n"
    ".TP\n.IB DIR /report.html\nThe curves, where the time went, and the layout.\n"
    ".TP\n.IB DIR /checkpoints/\nWhat\n.B \\-\\-resume\ncontinues from, on any number of ranks.\n"
    ".SH SEE ALSO\n"
    ".BR mpirun (1),\n.BR srun (1)\n"
    ".PP\n"
    "The full manual is in share/doc/weft, and scripts for several hosts and for Slurm are in\n"
    "share/weft/launch, under the prefix that weft is installed in.\n";

/* Escapes the text for roff, so that a command copied from the page works in a shell. */
static void print_text(const char *text, const char *after) {
    fputs("\\&", stdout);
    for (; *text; text++) {
        const char *escape = *text == '-'    ? "\\-"
                             : *text == '\\' ? "\\e"
                             : *text == '\'' ? "\\(aq"
                             : *text == '`'  ? "\\(ga"
                                             : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
    fputs(after, stdout);
}

static void print_flags(const weft_command_def *command) {
    for (const weft_flag *flag = weft_flags; flag->name; flag++) {
        if (!(flag->commands & command->command))
            continue;
        fputs(".TP\n\\fB\\-\\-", stdout);
        print_text(flag->name, flag->value ? " \\fI" : "");
        print_text(flag->value ? flag->value : "", "\\fR\n");
        print_text(flag->help, "\n");
    }
}

static void print_examples(const weft_command_def *command) {
    for (const weft_example *example = command->examples; example->purpose; example++) {
        puts(".PP");
        print_text(example->purpose, ":\n.IP \"\" 2\n.EX\n");
        print_text(example->lines, "\n.EE\n");
    }
}

void weft_print_manual(void) {
    printf(".TH WEFT 1 \"\" \"weft %s\" \"User Commands\"\n.nh\n.ad l\n.SH NAME\n"
           "weft \\- train and run ONNX models across MPI ranks\n.SH SYNOPSIS\n",
           weft_version());
    for (const weft_command_def *command = weft_commands + 1; command->name; command++) {
        printf("%s.B %s\n", command == weft_commands + 1 ? "" : ".br\n", command->name);
        print_text(command->usage, *command->usage ? " [FLAG...]\n" : "[FLAG...]\n");
    }
    fputs(description, stdout);
    puts(".SH OPTIONS\nWithout a command:");
    print_flags(weft_commands);
    puts(".SH EXAMPLES");
    print_examples(weft_commands);
    puts(".SH COMMANDS");
    for (const weft_command_def *command = weft_commands + 1; command->name; command++) {
        printf(".SS %s\n", command->name);
        print_text(command->summary, ".\n");
        print_flags(command);
        print_examples(command);
    }
    fputs(ending, stdout);
}
