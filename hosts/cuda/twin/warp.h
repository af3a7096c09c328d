// The twin's model of a thread block: a fiber for each thread, run a warp at a time.
#pragma once

#include <cstdint>
#include <functional>

namespace dynattn::twin {

constexpr int LANES = 32;

// What a warp-wide instruction does, given what each lane brought to it.
using Instruction = void (*)(void *const operands[LANES]);

// Suspends this thread until its whole warp has come to `instruction`, and that has run.
void converge(Instruction instruction, void *operands);

// Ends the launch with this reason, where a GPU would hang or do something undefined.
[[noreturn]] void fault(const char *reason);

// The thread that is running. Inside an Instruction, its warp's last.
int current_thread();
int current_block();
void barrier(int number, int threads, bool waits);

// Suspends this warp until no other can run, and more copies have landed.
void stall();

// Runs `kernel` in every thread of every block. Returns NULL, or the reason of a fault.
const char *run_grid(int64_t blocks, int threads, int shared_bytes,
                     const std::function<void()> &kernel);

} // namespace dynattn::twin
