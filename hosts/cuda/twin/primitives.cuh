// The host twin of device/primitives.cuh, which documents each function. With this folder on the
// include path in place of that one, the kernels are ordinary C++.
//
// It follows NVIDIA's PTX manual, as unkindly as that allows: copies and wgmma happen only when
// something waits for them, shared memory starts as NaN, and warps drift as far apart as the
// barriers let them.
#pragma once

#include "async.h"
#include "kernels/types.cuh"
#include "matrix.h"
#include "warp.h"

#include <cstring>

#define DEVICE inline
#define KERNEL(threads, blocks) void

namespace dynattn {
namespace twin {

template <class T>
constexpr Element element_of = std::is_same_v<T, BF16>  ? Element::bf16
                               : std::is_same_v<T, F16> ? Element::f16
                                                        : Element::int8;

// Every lane's `value`, in every lane.
struct Exchange {
    uint32_t value, all[LANES];

    explicit Exchange(uint32_t own) : value(own), all() {
        converge(broadcast, this);
    }
    static void broadcast(void *const operands[LANES]) {
        uint32_t values[LANES];
        for (int lane = 0; lane < LANES; lane++)
            values[lane] = static_cast<Exchange *>(operands[lane])->value;
        for (int lane = 0; lane < LANES; lane++)
            std::memcpy(static_cast<Exchange *>(operands[lane])->all, values, sizeof values);
    }
};

} // namespace twin

// ---- Threads ----

inline int thread_index() {
    return twin::current_thread();
}
inline int block_index() {
    return twin::current_block();
}
inline char *shared_memory() {
    return twin::shared_base();
}
inline uint32_t shared_address(const void *pointer) {
    return twin::address_of(pointer);
}
inline void barrier_wait(int barrier, int threads) {
    twin::barrier(barrier, threads, true);
}
inline void barrier_arrive(int barrier, int threads) {
    twin::barrier(barrier, threads, false);
}
template <class T> T shuffle(T value, int lane) {
    static_assert(sizeof value == sizeof(uint32_t));
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    bits = twin::Exchange(bits).all[lane % twin::LANES];
    std::memcpy(&value, &bits, sizeof value);
    return value;
}
template <class T> T shuffle_xor(T value, int mask) {
    return shuffle(value, thread_index() % twin::LANES ^ mask);
}
inline uint32_t warp_or(uint32_t value) {
    const twin::Exchange exchange(value);
    for (const uint32_t other : exchange.all)
        value |= other;
    return value;
}
inline uint32_t warp_add(uint32_t value) {
    const twin::Exchange exchange(value);
    uint32_t sum = 0;
    for (const uint32_t other : exchange.all)
        sum += other;
    return sum;
}

// ---- Numbers ----

inline int count_bits(uint32_t word) {
    return __builtin_popcount(word);
}
inline int lowest_bit(uint32_t word) {
    return __builtin_ctz(word);
}
inline uint32_t bits_of(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}
inline float float_of(uint32_t bits) {
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
}
inline float fast_exp2(float value) {
    return value < -126 ? 0 : exp2f(value);
}
inline float fast_log2(float value) {
    return log2f(value);
}
template <class T> uint32_t narrow(float low, float high) {
    return twin::to_16_bits(twin::element_of<T>, low) |
           uint32_t{twin::to_16_bits(twin::element_of<T>, high)} << 16;
}
template <class T> Pair widen(uint32_t word) {
    return {twin::from_16_bits(twin::element_of<T>, word & 0xffff),
            twin::from_16_bits(twin::element_of<T>, word >> 16)};
}

// ---- Memory ----

inline Chunk load_chunk(const void *global) {
    if (reinterpret_cast<uintptr_t>(global) % 16 != 0)
        twin::fault("a global address is not aligned to 16 bytes");
    return *static_cast<const Chunk *>(global);
}
inline void atomic_max(uint32_t *target, uint32_t value) {
    *target = value > *target ? value : *target;
}
inline void atomic_or(uint32_t *target, uint32_t value) {
    *target |= value;
}
inline void atomic_add(int64_t *target, uint32_t value) {
    *target += value;
}
inline void atomic_add(double *target, double value) {
    *target += value;
}
inline void copy_async(void *shared, const void *global, bool valid) {
    twin::start_copy(shared, valid ? global : nullptr);
}
inline void copy_commit() {
    twin::commit_copies();
}
template <int Pending> void copy_wait() {
    twin::wait_copies(Pending);
}
inline void mbarrier_start(uint64_t *barrier, int threads) {
    twin::start_mbarrier(barrier, threads);
}
inline void mbarrier_arrive_after_copies(uint64_t *barrier) {
    twin::arrive_after_copies(barrier);
}
inline void mbarrier_wait(uint64_t *barrier, int parity) {
    while (!twin::phase_has_ended(barrier, parity))
        twin::stall();
}

// ---- A warp's matrix product ----

template <bool Transposed> Chunk load_matrices(const void *row) {
    return twin::ldmatrix(row, Transposed);
}
template <class T> void mma(typename T::Sum *d, const Chunk &a, uint32_t b0, uint32_t b1) {
    twin::mma(twin::element_of<T>, d, a, b0, b1);
}

// ---- Hopper ----

template <class T, bool Transposed, int Count>
void wgmma(typename T::Sum (&d)[Count], const Chunk &a, uint64_t b, bool add) {
    twin::wgmma(twin::element_of<T>, 2 * Count, d, &a, b, Transposed, add);
}
inline void wgmma_fence() {
    twin::converge([](void *const *) { twin::fence_products(); }, nullptr);
}
inline void wgmma_commit() {
    twin::converge([](void *const *) { twin::commit_products(); }, nullptr);
}
template <int Pending> void wgmma_wait() {
    twin::converge([](void *const *) { twin::wait_products(Pending); }, nullptr);
}
inline void wgmma_publish() {
    twin::publish_copies();
}
template <class T> void pin(T & /*value*/) {}
template <int Count> void shrink_registers() {}
template <int Count> void grow_registers() {}

// ---- Launching ----

template <class... Arguments>
const char *launch(void (*kernel)(Arguments...), int64_t blocks, int threads, int shared_bytes,
                   void * /*stream*/, Arguments... arguments) {
    return twin::run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments...); });
}

} // namespace dynattn
