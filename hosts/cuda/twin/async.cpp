#include "async.h"

#include "warp.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

namespace dynattn::twin {
namespace {

constexpr uint32_t FIRST_ADDRESS = 1024; // as on sm_90, where the system keeps the first kibibyte
constexpr int POISON = 0xff, PUBLISHED = -1;

// Operations that are started, committed in groups, and awaited by group.
template <class Operation> struct Queue {
    std::vector<Operation> started;
    std::vector<std::vector<Operation>> groups;

    void commit() {
        groups.push_back(std::move(started));
        started.clear();
    }
    template <class Run> void wait(size_t pending, Run run) {
        for (; groups.size() > pending; groups.erase(groups.begin()))
            for (const Operation &operation : groups.front())
                run(operation);
    }
    bool idle() const {
        for (const auto &group : groups)
            if (!group.empty())
                return false;
        return started.empty();
    }
};

struct Copy {
    uint32_t chunk;
    const void *source;
};

struct Mbarrier {
    int threads, missing, phase;
};

// Copies that an mbarrier's phase waits for.
struct Tracked {
    std::vector<Copy> copies;
    Mbarrier *barrier;
};

struct Thread {
    Queue<Copy> copies;
    std::vector<Tracked> tracked;
    std::vector<uint32_t> landed; // chunks not yet published
};

struct Warp {
    Queue<std::function<void()>> products;
    bool fenced = false;
    int published_at = 0; // by the block's clock
};

struct alignas(16) Bytes {
    char at[16];
};

struct Block {
    std::vector<Bytes> shared;
    std::vector<int> writers;   // for each chunk, the thread that has yet to publish it
    std::vector<int> landed_at; // for each chunk, by `clock`, if an mbarrier tracked its copy
    int clock = 0;
    std::map<const void *, Mbarrier> mbarriers;
    std::vector<Thread> threads;
    std::vector<Warp> warps;
};

thread_local Block block;

Thread &thread() {
    return block.threads[current_thread()];
}

Warp &warp() {
    return block.warps[current_thread() / LANES];
}

uint32_t chunk_at(uint32_t address) {
    if (address % 16 != 0)
        fault("a shared address is not aligned to 16 bytes");
    if (address < FIRST_ADDRESS || (address - FIRST_ADDRESS) / 16 >= block.shared.size())
        fault("a shared address is out of range");
    return (address - FIRST_ADDRESS) / 16;
}

Mbarrier &mbarrier_at(const void *address) {
    const auto found = block.mbarriers.find(address);
    if (found == block.mbarriers.end())
        fault("an mbarrier is used before it is started");
    return found->second;
}

void land(const Copy &copy) {
    block.shared[copy.chunk] = copy.source ? *static_cast<const Bytes *>(copy.source) : Bytes{};
}

void count_landing(size_t in_flight) {
    landings()[std::min(in_flight, landings().size() - 1)]++;
}

} // namespace

Landings &landings() {
    thread_local Landings counts;
    return counts;
}

void reset_memory(int threads, int shared_bytes) {
    Bytes poison;
    std::memset(&poison, POISON, sizeof poison);
    block.shared = std::vector<Bytes>((shared_bytes + 15) / 16, poison);
    block.writers.assign(block.shared.size(), PUBLISHED);
    block.landed_at.assign(block.shared.size(), INT32_MAX);
    block.mbarriers.clear();
    block.clock = 0;
    block.threads.assign(threads, {});
    block.warps.assign(threads / LANES, {});
}

void check_thread_is_idle() {
    if (!thread().copies.idle() || !thread().tracked.empty() || !warp().products.idle())
        fault("a thread exits with a copy or a product in flight");
}

char *shared_base() {
    return reinterpret_cast<char *>(block.shared.data());
}

uint32_t address_of(const void *shared) {
    return static_cast<const char *>(shared) - shared_base() + FIRST_ADDRESS;
}

const char *shared_chunk(uint32_t address, bool async_proxy) {
    const uint32_t chunk = chunk_at(address);
    if (async_proxy && block.writers[chunk] != PUBLISHED &&
        block.landed_at[chunk] > warp().published_at)
        fault("wgmma reads a copy that was not published");
    return block.shared[chunk].at;
}

void start_copy(void *shared, const void *global_or_null) {
    const uint32_t chunk = chunk_at(address_of(shared));
    if (reinterpret_cast<uintptr_t>(global_or_null) % 16 != 0)
        fault("a global address is not aligned to 16 bytes");
    std::memset(shared, POISON, 16);
    block.writers[chunk] = current_thread();
    block.landed_at[chunk] = INT32_MAX;
    thread().copies.started.push_back({chunk, global_or_null});
}

void commit_copies() {
    thread().copies.commit();
}

void wait_copies(int pending) {
    for (int groups = static_cast<int>(thread().copies.groups.size()); groups > pending; groups--)
        count_landing(groups);
    thread().copies.wait(pending, [](const Copy &copy) {
        land(copy);
        thread().landed.push_back(copy.chunk);
    });
}

void publish_copies() {
    for (const uint32_t chunk : thread().landed)
        if (block.writers[chunk] == current_thread())
            block.writers[chunk] = PUBLISHED;
    thread().landed.clear();
    warp().published_at = block.clock;
}

void start_mbarrier(const void *barrier, int threads) {
    if (address_of(barrier) % 8 != 0)
        fault("an mbarrier is not aligned to 8 bytes");
    block.mbarriers[barrier] = {threads, threads, 0};
}

void arrive_after_copies(const void *barrier) {
    Mbarrier *const mbarrier = &mbarrier_at(barrier);
    for (const Tracked &earlier : thread().tracked)
        if (earlier.barrier == mbarrier)
            fault("a thread arrives twice in one phase of an mbarrier");
    thread().tracked.push_back({std::move(thread().copies.started), mbarrier});
    thread().copies.started.clear();
}

bool phase_has_ended(const void *barrier, int parity) {
    return mbarrier_at(barrier).phase % 2 != parity;
}

bool land_oldest_copies() {
    bool any = false;
    block.clock++;
    for (Thread &owner : block.threads) {
        if (owner.tracked.empty())
            continue;
        count_landing(owner.tracked.size());
        for (const Copy &copy : owner.tracked.front().copies) {
            land(copy);
            block.landed_at[copy.chunk] = block.clock;
        }
        if (Mbarrier &barrier = *owner.tracked.front().barrier; --barrier.missing == 0)
            barrier = {barrier.threads, barrier.threads, barrier.phase + 1};
        owner.tracked.erase(owner.tracked.begin());
        any = true;
    }
    return any;
}

void fence_products() {
    warp().fenced = true;
}

void start_product(std::function<void()> product) {
    if (!warp().fenced)
        fault("a group of wgmma starts without a fence");
    warp().products.started.push_back(std::move(product));
}

void commit_products() {
    warp().products.commit();
    warp().fenced = false;
}

void wait_products(int pending) {
    warp().products.wait(pending, [](const std::function<void()> &product) { product(); });
}

} // namespace dynattn::twin
