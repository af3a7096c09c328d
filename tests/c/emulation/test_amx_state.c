/* A host that configures its tiles once for each thread, as ggml does, and calls us in between. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include "../support/testing.h"
#include "tiles.h"

#include <sys/wait.h>
#include <unistd.h>

/* Palette 1, with one tile of 8 rows by 32 bytes. */
static const uint8_t hosts_configuration[64] = {[0] = 1, [16] = 32, [48] = 8};

static void attend_with_amx(void) {
    dynattn_problem p = peaked_problem(1, 40, 300, 64);
    dynattn_options options = sparse_options("tile");
    options.isa = "amx";
    options.threads = 1;
    attend(&p, &options, NULL);
}

/* The signal that ends a process which uses a tile now, or 0. */
static int signal_from_using_a_tile(void) {
    pid_t child = fork();
    if (child == 0) {
        _tile_zero(0);
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

TEST(a_hosts_configuration_outlasts_a_call) {
    _tile_loadconfig(hosts_configuration);
    attend_with_amx();
    assert_int_equal(signal_from_using_a_tile(), 0);
    uint8_t after[64];
    _tile_storeconfig(after);
    assert_true(memcmp(after, hosts_configuration, sizeof after) == 0);
}

TEST(tiles_that_were_not_in_use_are_released_and_then_fault) {
    _tile_release();
    attend_with_amx();
    assert_int_equal(signal_from_using_a_tile(), SIGILL);
}
