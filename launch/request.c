/* The commands and their flags, as tables that both the parser and the help read. */
#include "launch/request.h"

#include <popt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launch/values.h"

#define FIELD(name) offsetof(weft_request, name)
#define OPTION(name) FIELD(options.name)

enum {
    NONE = WEFT_COMMAND_NONE,
    TRAIN = WEFT_COMMAND_TRAIN,
    RUN = WEFT_COMMAND_RUN,
    PLAN = WEFT_COMMAND_PLAN,
    INSPECT = WEFT_COMMAND_INSPECT,
    DEVICES = WEFT_COMMAND_DEVICES,
    EXPORT = WEFT_COMMAND_EXPORT,
    ALL = NONE | EXPORT | TRAIN | RUN | PLAN | INSPECT | DEVICES,
};

typedef struct command_def {
    weft_command command;
    bool takes_model;
    const char *name; /* as messages and the help write it */
    const char *usage, *summary;
    const char *required[4]; /* flags, up to the first NULL */
} command_def;

static const command_def commands[] = {
    {.command = WEFT_COMMAND_NONE,
     .name = "weft",
     .usage = "COMMAND",
     .summary = "Train and run ONNX models, alone or under mpirun, with the same result"},
    {.command = WEFT_COMMAND_TRAIN,
     .name = "weft train",
     .takes_model = true,
     .usage = "MODEL.onnx --data FILE --loss LOSS --out DIR",
     .summary = "Train a model, and save it with its metrics in a folder",
     .required = {"data", "loss", "out"}},
    {.command = WEFT_COMMAND_RUN,
     .name = "weft run",
     .takes_model = true,
     .usage = "MODEL.onnx --out FILE",
     .summary = "Run a model, and write every output under its name",
     .required = {"out"}},
    {.command = WEFT_COMMAND_EXPORT,
     .name = "weft export",
     .takes_model = true,
     .usage = "MODEL.onnx --checkpoint DIR --out FILE",
     .summary = "Save a model with the weights of one of its checkpoints",
     .required = {"checkpoint", "out"}},
    {.command = WEFT_COMMAND_PLAN,
     .name = "weft plan",
     .takes_model = true,
     .usage = "MODEL.onnx --data FILE [--loss LOSS] --ranks N",
     .summary = "Say how a job would be spread over ranks, without starting one"},
    {.command = WEFT_COMMAND_INSPECT,
     .name = "weft inspect",
     .takes_model = true,
     .usage = "MODEL.onnx",
     .summary = "List a model's inputs, outputs, initializers and operators"},
    {.command = WEFT_COMMAND_DEVICES,
     .name = "weft devices",
     .usage = "",
     .summary = "List the back ends built and the hardware found"},
};

static const weft_flag flags[] = {
    {"data", "[NAME=]FILE", TRAIN | PLAN | RUN, weft_read_list, OPTION(data),
     "arrays, named as the inputs and `label`; repeats"},
    {"val-data", "[NAME=]FILE", TRAIN, weft_read_list, OPTION(validation),
     "arrays to validate on after each epoch; repeats"},
    {"normalize", "NAME=MEAN,STD", TRAIN | PLAN | RUN, weft_read_list, OPTION(normalize),
     "feed (x - MEAN) / STD; repeats"},
    {"out", "DIR", TRAIN, weft_read_text, OPTION(out), "the run's folder"},
    {"out", "FILE", RUN, weft_read_text, OPTION(out), "an .npz or .safetensors file"},
    {"overwrite", NULL, TRAIN, weft_read_true, OPTION(overwrite), "replace a run that DIR holds"},
    {"resume", NULL, TRAIN, weft_read_true, OPTION(resume),
     "continue from DIR's newest whole checkpoint, if any"},
    {"checkpoint-every", "N", TRAIN, weft_read_count, OPTION(checkpoint_steps),
     "steps; also every 15 minutes, and at the end"},
    {"keep", "K", TRAIN, weft_read_small_count, OPTION(keep), "the newest checkpoints (2)"},
    {"max-time", "DURATION", TRAIN, weft_read_duration, OPTION(max_seconds),
     "checkpoint and exit 75 within 90s, 1h30m or 1:30:00"},
    {"checkpoint", "DIR", EXPORT, weft_read_text, FIELD(checkpoint),
     "a checkpoint, or a run's folder for its newest"},
    {"out", "FILE", EXPORT, weft_read_text, OPTION(out), "the .onnx file to write"},

    {"loss", "cross-entropy|bce|mse|output:NAME", TRAIN | PLAN, weft_read_loss, OPTION(loss),
     "cross-entropy and bce take logits"},
    {"output", "NAME", TRAIN | PLAN, weft_read_text, OPTION(output),
     "the output that the loss is on (the first)"},
    {"optimizer", "sgd|adam|adamw|adagrad", TRAIN | PLAN, weft_read_choice, OPTION(optimizer),
     "as in PyTorch, with its defaults (adam)"},
    {"lr", "X", TRAIN | PLAN, weft_read_real, OPTION(learning_rate), "the learning rate"},
    {"momentum", "X", TRAIN | PLAN, weft_read_real, OPTION(momentum), "of sgd"},
    {"weight-decay", "X", TRAIN | PLAN, weft_read_real, OPTION(weight_decay),
     "decoupled in adamw, an L2 term in the others"},
    {"betas", "B1,B2", TRAIN | PLAN, weft_read_betas, 0, "of adam and adamw"},
    {"eps", "X", TRAIN | PLAN, weft_read_real, OPTION(epsilon), "of adam, adamw and adagrad"},
    {"sparse-update", "exact|lazy", TRAIN | PLAN, weft_read_choice, OPTION(sparse_update),
     "lazy leaves a table's untouched rows alone (exact)"},
    {"schedule", "constant|linear|cosine", TRAIN | PLAN, weft_read_choice, OPTION(schedule),
     "how the rate falls over the run (constant)"},
    {"warmup", "N", TRAIN | PLAN, weft_read_whole, OPTION(warmup),
     "steps over which the rate rises (0)"},
    {"clip-norm", "X", TRAIN | PLAN, weft_read_real, OPTION(clip_norm),
     "the largest norm of all gradients together (none)"},

    {"batch", "N", TRAIN | PLAN, weft_read_count, OPTION(batch),
     "samples a step, over all ranks (32)"},
    {"batch", "N", RUN, weft_read_count, OPTION(batch), "samples at a time, over all ranks (all)"},
    {"epochs", "N", TRAIN, weft_read_count, OPTION(epochs),
     "passes over the data (1, unless --steps is given)"},
    {"steps", "N", TRAIN, weft_read_count, OPTION(steps), "stop after N steps"},
    {"val-every", "N", TRAIN, weft_read_count, OPTION(validate_every),
     "validate every N steps as well"},
    {"keep-best", NULL, TRAIN, weft_read_true, OPTION(keep_best),
     "save the model that validated best as DIR/best.onnx"},
    {"seed", "N", TRAIN, weft_read_whole, OPTION(seed), "of the samples' order and dropout (0)"},
    {"no-shuffle", NULL, TRAIN, weft_read_false, OPTION(shuffle), "keep the files' order"},

    {"shape", "NAME=SIZES", INSPECT, weft_read_list, FIELD(shapes),
     "an input's sizes, such as image=8,3,224,224; repeats"},
    {"freeze", "GLOB", TRAIN | PLAN | INSPECT, weft_read_list, OPTION(freeze),
     "initializers that do not train; repeats"},
    {"train", "GLOB", TRAIN | PLAN | INSPECT, weft_read_list, OPTION(train),
     "initializers that train, even if frozen; repeats"},
    {"batch-norm", "exported|train|frozen", TRAIN | PLAN, weft_read_choice, OPTION(batch_norm),
     "the mode of BatchNormalization (exported)"},

    {"parallel", "auto|data=D,pipeline=P,tensor=T", TRAIN | PLAN | RUN, weft_read_parallel,
     OPTION(parallel), "the mesh of ranks (auto)"},
    {"micro-batches", "N", TRAIN | PLAN, weft_read_small_count, OPTION(micro_batches),
     "the parts that a batch is cut into (chosen by weft)"},
    {"shard", "auto|none|optimizer|all", TRAIN | RUN | PLAN, weft_read_choice, OPTION(shard),
     "what the data axis splits instead of copying (auto)"},
    {"memory-limit", "SIZE", TRAIN | RUN | PLAN, weft_read_size, OPTION(memory_limit),
     "of a rank, such as 16G: no layout may need more"},
    {"plan", "FILE", TRAIN | RUN | PLAN, weft_read_text, OPTION(plan),
     "take the layout of a saved plan"},
    {"ranks", "N", PLAN, weft_read_small_count, FIELD(explain.ranks),
     "of the job (as --parallel has, or 1)"},
    {"ranks-per-node", "N", PLAN, weft_read_small_count, FIELD(explain.ranks_per_node),
     "(64, or 8 with --device cuda)"},
    {"dot", "FILE", PLAN, weft_read_text, FIELD(explain.dot), "draw the partition, for Graphviz"},
    {"save", "FILE", PLAN, weft_read_text, FIELD(explain.save), "save the plan"},
    {"device", "auto|cpu|cuda", TRAIN | PLAN | RUN, weft_read_choice, OPTION(device),
     "where to compute (auto)"},
    {"gpus", "N", TRAIN | RUN, weft_read_small_count, FIELD(gpus),
     "start one rank for each of N GPUs of this host"},
    {"precision", "f32|bf16", TRAIN | PLAN | RUN, weft_read_choice, OPTION(precision),
     "bf16 multiplies on a GPU's tensor cores (f32)"},
    {"kernels", "best|portable", TRAIN | RUN, weft_read_choice, OPTION(kernels),
     "portable leaves oneDNN, cuBLAS and cuDNN out (best)"},
    {"threads", "N", TRAIN | PLAN | RUN, weft_read_small_count, OPTION(threads),
     "per rank (the cores that the rank has to itself)"},
    {"transport", "auto|mpi", TRAIN | RUN, weft_read_choice, FIELD(transport),
     "mpi leaves shared memory and NCCL out (auto)"},
    {"timeout", "SECONDS", TRAIN | RUN, weft_read_positive, FIELD(timeout),
     "how long another rank may be silent (600)"},
    {"trace", "FILE", TRAIN | RUN, weft_read_text, OPTION(trace),
     "write a timeline of all ranks, for Perfetto"},

    {"json", NULL, PLAN | INSPECT | DEVICES, weft_read_true, FIELD(json), "print JSON"},
    {"version", NULL, NONE, weft_read_true, FIELD(version), "print the version"},
    {"help", NULL, ALL, weft_read_true, FIELD(help), "print this help"},

};

enum {
    COMMAND_COUNT = sizeof commands / sizeof *commands,
    FLAG_COUNT = sizeof flags / sizeof *flags,
};

static const command_def *find_command(weft_request *request, const char *word) {
    for (int i = 1; i < COMMAND_COUNT; i++)
        if (strcmp(commands[i].name + strlen("weft "), word) == 0)
            return &commands[i];

    weft_request_refuse(request, "no command \"%.200s\"; see `weft --help`", word);
    return &commands[0];
}

/* The entry of flags[i] has the value i + 1, as popt gives 0 for a word that is not a flag. */
static void fill_popt_table(weft_command command, struct poptOption *table) {
    /* So that any line that trains can be planned as it stands. */
    command |= command == WEFT_COMMAND_PLAN ? WEFT_COMMAND_TRAIN : 0;
    for (int i = 0; i < FLAG_COUNT; i++)
        if (flags[i].commands & command)
            *table++ = (struct poptOption){
                .longName = flags[i].name,
                .shortName = strcmp(flags[i].name, "help") == 0 ? 'h' : '\0',
                .argInfo = flags[i].value ? POPT_ARG_STRING : POPT_ARG_NONE,
                .val = i + 1,
            };
}

static void read_word(weft_request *request, const command_def *command, const char *word) {
    if (command->takes_model && !request->options.model)
        request->options.model = word;
    else
        weft_request_refuse(request, "unexpected argument \"%.200s\"; see `%s --help`", word,
                            command->name);
}

static void read_arguments(weft_request *request, const command_def *command, poptContext parser,
                           bool *given) {
    int found = 0;
    while ((found = poptGetNextOpt(parser)) >= 0) {
        char *text = poptGetOptArg(parser);
        if (!weft_request_append(request, &request->owned, text)) {
            free(text);
            return;
        }
        if (found == 0) {
            read_word(request, command, text);
        } else {
            flags[found - 1].read(request, &flags[found - 1], text);
            given[found - 1] = true;
        }
    }
    if (found != -1)
        weft_request_refuse(request, "%.200s: %s; see `%s --help`", poptBadOption(parser, 0),
                            poptStrerror(found), command->name);
}

static void check_complete(weft_request *request, const command_def *command, const bool *given) {
    if (command->command == WEFT_COMMAND_NONE)
        weft_request_refuse(request, "no command given; see `weft --help`");
    if (command->takes_model && !request->options.model)
        weft_request_refuse(request, "no model given; usage: %s %s", command->name, command->usage);
    for (const char *const *name = command->required; *name; name++)
        for (int i = 0; i < FLAG_COUNT; i++)
            if (flags[i].commands & command->command && !strcmp(flags[i].name, *name) && !given[i])
                weft_request_refuse(request, "`%s` needs --%s %s", command->name, *name,
                                    flags[i].value);
}

static void settle_loss_output(weft_request *request) {
    const char *by_loss = request->loss_output, *by_flag = request->options.output;
    if (!by_loss)
        return;
    if (by_flag && strcmp(by_loss, by_flag) != 0)
        weft_request_refuse(request, "--loss output:%.200s and --output %.200s disagree; give one",
                            by_loss, by_flag);
    request->options.output = by_loss;
}

static bool was_given(const bool *given, const char *name) {
    for (int i = 0; i < FLAG_COUNT; i++)
        if (given[i] && !strcmp(flags[i].name, name))
            return true;
    return false;
}

void weft_request_parse(int count, char **arguments, weft_request *request) {
    *request = (weft_request){.options = WEFT_TRAIN_OPTIONS, .explain = WEFT_EXPLAIN_OPTIONS};
    int named = count > 1 && arguments[1][0] != '-';
    const command_def *command = named ? find_command(request, arguments[1]) : &commands[0];
    request->command = command->command;

    struct poptOption table[FLAG_COUNT + 1] = {0};
    fill_popt_table(request->command, table);
    poptContext parser = poptGetContext("weft", count - named, (const char **)arguments + named,
                                        table, POPT_CONTEXT_ARG_OPTS);
    bool given[FLAG_COUNT] = {0};
    read_arguments(request, command, parser, given);
    poptFreeContext(parser);

    request->explain.inference = request->command == WEFT_COMMAND_PLAN && !was_given(given, "loss");
    if ((request->command == WEFT_COMMAND_RUN || request->explain.inference) &&
        !was_given(given, "batch"))
        request->options.batch = WEFT_RUN_OPTIONS.batch;
    settle_loss_output(request);
    if (!request->help && !request->version)
        check_complete(request, command, given);
}

void weft_request_release(weft_request *request) {
    for (int i = 0; i < request->owned.count; i++)
        free((void *)request->owned.items[i]);
    const weft_train_options *options = &request->options;
    weft_strings lists[] = {request->owned,     request->shapes, options->data, options->validation,
                            options->normalize, options->freeze, options->train};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        free((void *)lists[i].items);
}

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

void weft_request_print_help(const weft_request *request) {
    const command_def *command = commands;
    while (command->command != request->command)
        command++;
    printf("Usage: %s %s%s[FLAG...]\n\n%s.\n\n", command->name, command->usage,
           *command->usage ? " " : "", command->summary);
    if (command->command == WEFT_COMMAND_NONE) {
        puts("Commands, each with its own --help:");
        for (int i = 1; i < COMMAND_COUNT; i++)
            printf("  %-14s%s\n", commands[i].name, commands[i].summary);
        putchar('\n');
    }
    puts("Flags, with any default in brackets:");
    for (int i = 0; i < FLAG_COUNT; i++)
        if (flags[i].commands & command->command && flags[i].help)
            print_flag(&flags[i]);
}
