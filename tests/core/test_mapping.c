/* Mapped files that change, and SIGBUS in a program that handles it too. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/mapping.h"
#include "tests/support/check.h"

enum {
    FILE_BYTES = 1 << 18
};

typedef struct fixture {
    weft_arena arena;
    char path[32];
    int descriptor;
} fixture;

static int set_up(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    *f = (fixture){.path = "mapped-XXXXXX"};
    f->descriptor = mkstemp(f->path);
    return pwrite(f->descriptor, "x", 1, FILE_BYTES - 1) != 1;
}

static int tear_down(void **state) {
    fixture *f = *state;
    weft_arena_release(&f->arena);
    int failed = close(f->descriptor) || unlink(f->path);
    free(f);
    return failed;
}

static uint8_t last_byte(const void *mapped) {
    return ((const volatile uint8_t *)mapped)[FILE_BYTES - 1];
}

static void a_read_past_a_cut_gives_zeros_and_an_error(void **state) {
    fixture *f = *state;
    weft_mapping *mapping;
    assert_ok(weft_mapping_open(&f->arena, f->path, &mapping));
    assert_int_equal(last_byte(mapping->bytes.data), 'x');
    assert_ok(weft_mapping_check(mapping, NULL));
    int faults = weft_mapping_faults();
    assert_int_equal(ftruncate(f->descriptor, 100), 0);
    assert_int_equal(last_byte(mapping->bytes.data), 0);
    assert_int_equal(weft_mapping_faults(), faults + 1);
    assert_error(weft_mapping_check(mapping, NULL), WEFT_FAILED, "cut short");
    weft_arena_release(&f->arena); /* before cmocka changes the handler */
}

static void more_files_are_watched_than_may_be_open(void **state) {
    fixture *f = *state;
    weft_mapping *mapping;
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, limit.rlim_max}), 0);
    for (int i = 0; i < 100; i++)
        assert_ok(weft_mapping_open(&f->arena, f->path, &mapping));
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(ftruncate(f->descriptor, FILE_BYTES + 1), 0);
    assert_error(weft_mapping_check(mapping, NULL), WEFT_FAILED, "written to");
    weft_arena_release(&f->arena);
}

static void exit_with_7(int number) {
    (void)number;
    _exit(7);
}

/* The status of a child with that handler, which faults in a mapping of its own. */
static int fate_of_host(fixture *f, void (*handler)(int)) {
    int status;
    assert_int_equal(ftruncate(f->descriptor, FILE_BYTES), 0);
    pid_t child = fork();
    if (child == 0) {
        weft_mapping *mapping;
        (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        (void)signal(SIGBUS, handler);
        const void *own = mmap(NULL, FILE_BYTES, PROT_READ, MAP_PRIVATE, f->descriptor, 0);
        if (weft_mapping_open(&f->arena, f->path, &mapping) || ftruncate(f->descriptor, 0))
            _exit(1);
        _exit(last_byte(own));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void a_hosts_own_faults_are_its_own(void **state) {
    assert_int_equal(WEXITSTATUS(fate_of_host(*state, exit_with_7)), 7);
    assert_int_equal(WTERMSIG(fate_of_host(*state, SIG_DFL)), SIGBUS);
    assert_int_equal(WTERMSIG(fate_of_host(*state, SIG_IGN)), SIGBUS);
}

static bool is_handled_by(void (*handler)(int)) {
    struct sigaction present;
    return !sigaction(SIGBUS, NULL, &present) && present.sa_handler == handler;
}

static void a_hosts_handler_is_put_back_or_left_in_place(void **state) {
    fixture *f = *state;
    weft_mapping *mapping;
    (void)signal(SIGBUS, exit_with_7);
    assert_ok(weft_mapping_open(&f->arena, f->path, &mapping));
    assert_false(is_handled_by(exit_with_7));
    weft_arena_release(&f->arena);
    assert_true(is_handled_by(exit_with_7));

    (void)signal(SIGBUS, SIG_DFL);
    assert_ok(weft_mapping_open(&f->arena, f->path, &mapping));
    (void)signal(SIGBUS, exit_with_7);
    assert_ok(weft_mapping_open(&f->arena, f->path, &mapping));
    weft_arena_release(&f->arena);
    assert_true(is_handled_by(exit_with_7));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_read_past_a_cut_gives_zeros_and_an_error),
        TEST(more_files_are_watched_than_may_be_open),
        TEST(a_hosts_own_faults_are_its_own),
        TEST(a_hosts_handler_is_put_back_or_left_in_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
