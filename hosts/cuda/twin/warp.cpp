// Warps are picked in a seeded random order and each runs until a barrier stops it. They drift as
// far apart as the barriers allow, so a missing one shows.

// A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "warp.h"

#include "async.h"

#include <algorithm>
#include <csetjmp>
#include <memory>
#include <random>
#include <ucontext.h>
#include <vector>

// Defined only under AddressSanitizer, which must be told when the stack changes.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] void
__sanitizer_start_switch_fiber(void **saved, const void *bottom, size_t size);
extern "C" [[gnu::weak, gnu::visibility("default")]] void
__sanitizer_finish_switch_fiber(void *saved, const void **bottom, size_t *size);
// NOLINTEND(bugprone-reserved-identifier)

namespace dynattn::twin {
namespace {

constexpr size_t STACK_BYTES = size_t{128} << 10;
constexpr int BARRIERS = 16, RUNNABLE = -1, EXITED = -2, STALLED = -3;

struct Fiber {
    jmp_buf place;
    const void *stack = nullptr;
    size_t stack_bytes = 0;
    bool started = false;
    Instruction instruction = nullptr; // null once the kernel has returned
    void *operands = nullptr;
};

struct Barrier {
    int threads = 0;
    uint32_t warps = 0; // a bit for each that has arrived
};

struct Grid {
    const std::function<void()> *kernel = nullptr;
    Fiber scheduler;
    std::vector<Fiber> fibers;
    std::vector<int> warps; // RUNNABLE, EXITED, STALLED, or the barrier that it waits at
    Barrier barriers[BARRIERS];
    int block = 0, thread = 0;
    bool in_fiber = false;
    const char *fault = nullptr;
};

struct Fault {};

thread_local Grid *grid;

void run_thread();

// ucontext starts a fiber. After that _longjmp switches, since it makes no system call.
[[noreturn, gnu::noinline]] void resume(Fiber &fiber) {
    if (!fiber.started) {
        static thread_local ucontext_t context;
        fiber.started = true;
        getcontext(&context);
        context.uc_stack.ss_sp = const_cast<void *>(fiber.stack);
        context.uc_stack.ss_size = fiber.stack_bytes;
        makecontext(&context, run_thread, 0);
        setcontext(&context);
    }
    _longjmp(fiber.place, 1);
}

void arrived(void *saved) {
    if (!__sanitizer_finish_switch_fiber)
        return;
    Fiber &scheduler = grid->scheduler; // the first switch leaves it, and so reveals its stack
    const bool first = !scheduler.stack;
    __sanitizer_finish_switch_fiber(saved, first ? &scheduler.stack : nullptr,
                                    first ? &scheduler.stack_bytes : nullptr);
}

void switch_fiber(Fiber &from, Fiber &to) {
    void *saved = nullptr;
    grid->in_fiber = &to != &grid->scheduler;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&saved, to.stack, to.stack_bytes);
    if (_setjmp(from.place) == 0)
        resume(to);
    arrived(saved);
}

void run_thread() {
    arrived(nullptr);
    for (;;) { // once for each block
        (*grid->kernel)();
        check_thread_is_idle();
        converge(nullptr, nullptr);
    }
}

// Runs a warp's lanes up to their next instruction, and then that.
void step(int warp) {
    Fiber *lanes = &grid->fibers[warp * LANES];
    grid->thread = warp * LANES;
    switch_fiber(grid->scheduler, lanes[0]);
    if (grid->fault)
        throw Fault{};
    void *operands[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        if (lanes[lane].instruction != lanes[0].instruction)
            fault("the lanes of a warp diverge at a warp-wide instruction");
        operands[lane] = lanes[lane].operands;
    }
    if (lanes[0].instruction)
        lanes[0].instruction(operands);
    else
        grid->warps[warp] = EXITED;
}

void run_block(std::minstd_rand &random) {
    std::vector<int> &warps = grid->warps;
    std::fill(warps.begin(), warps.end(), RUNNABLE);
    do {
        std::replace(warps.begin(), warps.end(), STALLED, RUNNABLE);
        while (std::count(warps.begin(), warps.end(), RUNNABLE) > 0)
            for (const int warp = random() % warps.size(); warps[warp] == RUNNABLE;)
                step(warp);
    } while (land_oldest_copies());
    if (std::count(warps.begin(), warps.end(), STALLED) > 0)
        fault("an mbarrier's phase never ends");
    for (const Barrier &barrier : grid->barriers)
        if (barrier.warps)
            fault("a barrier never fills");
}

struct Arrival {
    int number, threads;
    bool waits;
};

void arrive(void *const operands[LANES]) {
    const Arrival &arrival = *static_cast<Arrival *>(operands[0]);
    for (int lane = 1; lane < LANES; lane++)
        if (static_cast<Arrival *>(operands[lane])->number != arrival.number)
            fault("the lanes of a warp name different barriers");
    if (arrival.number < 0 || arrival.number >= BARRIERS)
        fault("there is no barrier of that number");
    Barrier &barrier = grid->barriers[arrival.number];
    const int warp = grid->thread / LANES;
    if (barrier.warps >> warp & 1)
        fault("a warp arrives twice at a barrier");
    if (barrier.warps && barrier.threads != arrival.threads)
        fault("warps disagree on a barrier's size");
    barrier = {arrival.threads, barrier.warps | 1u << warp};
    if (arrival.waits)
        grid->warps[warp] = arrival.number;
    if (__builtin_popcount(barrier.warps) * LANES == barrier.threads) {
        barrier = {};
        std::replace(grid->warps.begin(), grid->warps.end(), arrival.number, RUNNABLE);
    }
}

} // namespace

void converge(Instruction instruction, void *operands) {
    Fiber &own = grid->fibers[grid->thread];
    own.instruction = instruction;
    own.operands = operands;
    const bool last = grid->thread % LANES == LANES - 1;
    switch_fiber(own, last ? grid->scheduler : grid->fibers[++grid->thread]);
}

void fault(const char *reason) {
    grid->fault = reason;
    if (grid->in_fiber)
        switch_fiber(grid->fibers[grid->thread], grid->scheduler);
    throw Fault{};
}

int current_thread() {
    return grid->thread;
}

int current_block() {
    return grid->block;
}

void barrier(int number, int threads, bool waits) {
    Arrival arrival = {number, threads, waits};
    converge(arrive, &arrival);
}

void stall() {
    converge([](void *const *) { grid->warps[grid->thread / LANES] = STALLED; }, nullptr);
}

const char *run_grid(int64_t blocks, int threads, int shared_bytes,
                     const std::function<void()> &kernel) {
    const std::unique_ptr<char[]> stacks(new char[threads * STACK_BYTES]);
    Grid state;
    state.kernel = &kernel;
    state.scheduler.started = true;
    state.warps.resize(threads / LANES);
    state.fibers.resize(threads);
    for (int thread = 0; thread < threads; thread++) {
        state.fibers[thread].stack = &stacks[thread * STACK_BYTES];
        state.fibers[thread].stack_bytes = STACK_BYTES;
    }
    grid = &state;
    std::minstd_rand random(blocks);
    try {
        for (; state.block < blocks; state.block++) {
            reset_memory(threads, shared_bytes);
            run_block(random);
        }
    } catch (const Fault &) { // the reason is in `state`
    }
    grid = nullptr;
    return state.fault;
}

} // namespace dynattn::twin
