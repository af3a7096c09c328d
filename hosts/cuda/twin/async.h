// Shared memory, and the work that is asynchronous on a GPU. The twin does that work as late as
// the manual allows, at the wait, so a missing wait or an early reuse gives a wrong answer.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

namespace dynattn::twin {

// Fills shared memory with NaN for a new block.
void reset_memory(int threads, int shared_bytes);
void check_thread_is_idle();

char *shared_base();
uint32_t address_of(const void *shared);

// The 16 bytes at an address. wgmma reads through the async proxy, which sees a thread's copies
// only once it has published them, or once the reading warp has, after an mbarrier's wait.
const char *shared_chunk(uint32_t address, bool async_proxy);

void start_copy(void *shared, const void *global_or_null);
void commit_copies();
void wait_copies(int pending);
void publish_copies();

void start_mbarrier(const void *barrier, int threads);
void arrive_after_copies(const void *barrier);
bool phase_has_ended(const void *barrier, int parity);
// Lands each thread's oldest copies that an mbarrier tracks. Returns false if there are none.
bool land_oldest_copies();

// Element n counts the times that a thread's group of copies landed while it had n groups in
// flight, itself included. The last element also counts any more than that.
using Landings = std::array<int64_t, 8>;
Landings &landings();

// These act on the current warp.
void fence_products();
void start_product(std::function<void()> product);
void commit_products();
void wait_products(int pending);

} // namespace dynattn::twin
