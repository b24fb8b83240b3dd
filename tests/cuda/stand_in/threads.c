/* Runs the bodies of weft's kernels on the host. The lanes of a team are coroutines, which take
 * turns from one weft_across to the next. Items run from last to first, unlike any plain loop. */
#include <ucontext.h>

#include "devices/cuda/kernels/bodies.h"
#include "tests/cuda/stand_in/stand_in.h"

enum {
    STACK_BYTES = 64 << 10,
    MOST_ARGUMENT_BYTES = 4096,
};

#define WEFT_KERNEL(name, type)                                                                    \
    static void call_##name(const void *arguments, weft_thread t) {                                \
        weft_##name(arguments, t);                                                                 \
    }
WEFT_ALL_KERNELS
#undef WEFT_KERNEL

#define WEFT_KERNEL(name, type) {#name, call_##name, sizeof(type), false},
static struct {
    const char *name;
    void (*body)(const void *arguments, weft_thread t);
    size_t size;
    bool has_run;
} kernels[] = {WEFT_ALL_KERNELS};

typedef struct launch {
    weft_kernel_number kernel;
    int64_t items;
    int lanes;
    _Alignas(16) char arguments[MOST_ARGUMENT_BYTES];
} launch;

/* Where a coroutine stopped, as __builtin_setjmp keeps it. swapcontext would call the system. */
typedef struct place {
    void *words[5];
} place;

static struct {
    const launch *launch;
    weft_thread thread; /* the one that is running */
    place scheduler, lanes[WEFT_BLOCK];
    int started, waiting;
    double partial, result;
    _Alignas(16) char stacks[WEFT_BLOCK][STACK_BYTES];
} team;

#define UNINSTRUMENTED __attribute__((noinline, no_sanitize("address", "undefined")))

UNINSTRUMENTED static void jump(place *to) {
    __builtin_longjmp(to->words, 1);
}

/* To a place, or else to a context that has not started. */
UNINSTRUMENTED static void switch_to(place *from, place *to, const ucontext_t *fresh) {
    if (__builtin_setjmp(from->words))
        return;
    if (fresh)
        setcontext(fresh);
    jump(to);
}

static void serve_lane(void) {
    for (;;) {
        weft_thread t = team.thread;
        kernels[team.launch->kernel].body(team.launch->arguments, t);
        switch_to(&team.lanes[t.lane], &team.scheduler, NULL);
    }
}

static void resume(int lane) {
    static ucontext_t fresh;
    bool starts = lane == team.started;
    if (starts) {
        getcontext(&fresh);
        fresh.uc_stack = (stack_t){.ss_sp = team.stacks[team.started++], .ss_size = STACK_BYTES};
        makecontext(&fresh, serve_lane, 0);
    }
    team.thread.lane = lane;
    switch_to(&team.scheduler, &team.lanes[lane], starts ? &fresh : NULL);
}

double weft_across(weft_thread t, double x, bool largest) {
    if (t.lanes == WEFT_ALONE)
        return x;
    team.partial = team.waiting++ ? weft_combine(team.partial, x, largest) : x;
    switch_to(&team.lanes[t.lane], &team.scheduler, NULL);
    return team.result;
}

bool weft_claim(int *flag) {
    return !*flag && (*flag = 1);
}

void weft_publish(void) {}

static void run_team(const launch *l, int64_t item) {
    team.launch = l;
    team.thread = (weft_thread){item, 0, l->lanes};
    do {
        team.waiting = 0;
        for (int lane = 0; lane < l->lanes; lane++)
            resume(lane);
        REQUIRE(team.waiting == 0 || team.waiting == l->lanes);
        team.result = team.partial;
    } while (team.waiting);
}

static void run_launch(const void *argument) {
    const launch *l = argument;
    kernels[l->kernel].has_run = true;
    for (int64_t item = l->items - 1; item >= 0; item--) {
        if (l->lanes == WEFT_ALONE)
            kernels[l->kernel].body(l->arguments, (weft_thread){item, 0, WEFT_ALONE});
        else
            run_team(l, item);
    }
}

cudaError_t weft_cuda_enqueue(weft_kernel_number kernel, const void *arguments, size_t size,
                              int64_t items, int lanes, cudaStream_t stream) {
    REQUIRE(items > 0 && size == kernels[kernel].size && size <= MOST_ARGUMENT_BYTES);
    REQUIRE(lanes == WEFT_ALONE || lanes == WEFT_WARP || lanes == WEFT_BLOCK);
    launch l = {kernel, items, lanes, {0}};
    memcpy(l.arguments, arguments, size);
    submit(stream, run_launch, &l, sizeof l);
    return cudaSuccess;
}

const char *stand_in_idle_kernel(void) {
    for (int i = 0; i < WEFT_COUNT_OF(kernels); i++)
        if (!kernels[i].has_run && !strstr(kernels[i].name, "_f64") &&
            i != weft_number_of_add_rows_f32 && i != weft_number_of_update_rows_f32)
            return kernels[i].name;
    return NULL;
}
