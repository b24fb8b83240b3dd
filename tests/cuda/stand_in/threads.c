/* Runs the bodies of weft's kernels on the host. The lanes of a team are coroutines, which take
 * turns from one sum or barrier to the next. Items run from last to first, unlike any plain loop,
 * and lanes run upwards or downwards by turns, so that a missing barrier shows. */
#include <ucontext.h>

#include "devices/cuda/kernels/bodies.h"
#include "tests/cuda/stand_in/stand_in.h"

enum {
    STACK_BYTES = 64 << 10,
    MOST_ARGUMENT_BYTES = 4096,
    MOST_SHARED_BYTES = 32 << 10,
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

/* What a lane waits for: the `lanes` of its warp or block, to combine their numbers. */
typedef struct meeting {
    int lanes; /* 0 if it does not wait */
    bool largest, in_f32;
} meeting;

typedef struct coroutine {
    place place;
    bool started, finished;
    meeting meeting;
    double number;
} coroutine;

static struct {
    const launch *launch;
    weft_thread thread; /* the one that is running */
    place scheduler;
    coroutine lanes[WEFT_BLOCK];
    size_t shared_bytes;
    _Alignas(16) char shared[MOST_SHARED_BYTES], stacks[WEFT_BLOCK][STACK_BYTES];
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
        team.lanes[t.lane].finished = true;
        switch_to(&team.lanes[t.lane].place, &team.scheduler, NULL);
    }
}

static void resume(int lane) {
    static ucontext_t fresh;
    bool starts = !team.lanes[lane].started;
    if (starts) {
        getcontext(&fresh);
        fresh.uc_stack = (stack_t){.ss_sp = team.stacks[lane], .ss_size = STACK_BYTES};
        makecontext(&fresh, serve_lane, 0);
        team.lanes[lane].started = true;
    }
    team.thread.lane = lane;
    switch_to(&team.scheduler, &team.lanes[lane].place, starts ? &fresh : NULL);
}

static double meet(meeting m, double x) {
    if (m.lanes == WEFT_ALONE)
        return x;
    REQUIRE(team.launch && m.lanes <= team.launch->lanes);
    coroutine *lane = &team.lanes[team.thread.lane];
    lane->meeting = m;
    lane->number = x;
    switch_to(&lane->place, &team.scheduler, NULL);
    return lane->number;
}

double weft_across(weft_thread t, double x, bool largest) {
    return meet((meeting){t.lanes, largest, false}, x);
}

float weft_across_f32(weft_thread t, float x, bool largest) {
    return (float)meet((meeting){t.lanes, largest, true}, x);
}

void weft_barrier(void) {
    meet((meeting){WEFT_BLOCK, false, false}, 0);
}

/* All ones, which is NaN in every floating type. */
void *weft_shared_memory(size_t bytes) {
    REQUIRE(team.launch && team.launch->lanes == WEFT_BLOCK && bytes <= MOST_SHARED_BYTES);
    if (!team.shared_bytes)
        memset(team.shared, 0xff, team.shared_bytes = bytes);
    REQUIRE(bytes == team.shared_bytes);
    return team.shared;
}

bool weft_claim(int *flag) {
    return !*flag && (*flag = 1);
}

void weft_publish(void) {}

static double combine(meeting m, double a, double b) {
    double result = weft_combine(a, b, m.largest);
    return m.in_f32 ? (float)result : result;
}

/* Ends the meeting that starts at this lane, if all have come. It adds in the GPU's order. */
static bool release(coroutine *lanes, int size) {
    meeting m = lanes->meeting;
    for (int i = 0; i < size; i++)
        if (lanes[i].meeting.lanes != size)
            return false;
    for (int warp = 0; warp < size; warp += WEFT_WARP) {
        for (int distance = WEFT_WARP / 2; distance > 0; distance /= 2)
            for (int i = warp; i < warp + distance; i++)
                lanes[i].number = combine(m, lanes[i].number, lanes[i + distance].number);
        if (warp)
            lanes->number = combine(m, lanes->number, lanes[warp].number);
    }
    for (int i = 0; i < size; i++) {
        REQUIRE(lanes[i].meeting.largest == m.largest && lanes[i].meeting.in_f32 == m.in_f32);
        lanes[i].meeting.lanes = 0;
        lanes[i].number = lanes->number;
    }
    return true;
}

static void run_team(const launch *l, int64_t item) {
    team.launch = l;
    team.thread = (weft_thread){item, 0, l->lanes};
    team.shared_bytes = 0;
    for (bool released = true; released;) {
        for (int i = 0; i < l->lanes; i++) {
            int lane = item % 2 ? l->lanes - 1 - i : i;
            if (!team.lanes[lane].finished && !team.lanes[lane].meeting.lanes)
                resume(lane);
        }
        released = release(team.lanes, l->lanes);
        for (int warp = 0; warp < l->lanes; warp += WEFT_WARP)
            released |= release(team.lanes + warp, WEFT_WARP);
    }
    for (int lane = 0; lane < l->lanes; lane++) {
        REQUIRE(team.lanes[lane].finished); /* or it waits for a lane that will never come */
        team.lanes[lane].finished = false;
    }
    team.launch = NULL;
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

/* These need several nodes, or selected rows as inputs. test_updates.c and test_tables.c run them.
 */
static bool is_beyond_the_harness(int kernel) {
    static const int numbers[] = {weft_number_of_add_rows_f32,  weft_number_of_update_rows_f32,
                                  weft_number_of_take_rows_f32, weft_number_of_tag_rows,
                                  weft_number_of_sum_partials,  weft_number_of_sum_squares_f32};
    for (int i = 0; i < WEFT_COUNT_OF(numbers); i++)
        if (kernel == numbers[i])
            return true;
    return false;
}

const char *stand_in_idle_kernel(void) {
    for (int i = 0; i < WEFT_COUNT_OF(kernels); i++)
        if (!kernels[i].has_run && !strstr(kernels[i].name, "_f64") &&
            (i < weft_number_of_round_bias || i > weft_number_of_repair_keys) &&
            i != weft_number_of_normalize_channels_back_f32 && i != weft_number_of_space_to_depth &&
            i != weft_number_of_depth_to_space && !is_beyond_the_harness(i))
            return kernels[i].name;
    return NULL;
}
