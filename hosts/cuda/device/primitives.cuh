// Everything that the kernels ask of the hardware. twin/primitives.cuh has the same functions for
// the host. Warp-wide functions need all 32 lanes.
#pragma once

#include "kernels/types.cuh"

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks) __global__ __launch_bounds__(threads, blocks) void

namespace dynattn {

// ---- Threads ----

DEVICE int thread_index() {
    return threadIdx.x;
}
DEVICE int block_index() {
    return blockIdx.x;
}
DEVICE char *shared_memory() {
    extern __shared__ __align__(1024) char memory[];
    return memory;
}
DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}
DEVICE void barrier_wait(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
DEVICE void barrier_arrive(int barrier, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
template <class T> DEVICE T shuffle(T value, int lane) {
    return __shfl_sync(~0u, value, lane);
}
template <class T> DEVICE T shuffle_xor(T value, int mask) {
    return __shfl_xor_sync(~0u, value, mask);
}
DEVICE uint32_t warp_or(uint32_t value) {
    return __reduce_or_sync(~0u, value);
}
DEVICE uint32_t warp_add(uint32_t value) {
    return __reduce_add_sync(~0u, value);
}

// ---- Numbers ----

DEVICE int count_bits(uint32_t word) {
    return __popc(word);
}
DEVICE int lowest_bit(uint32_t word) {
    return __ffs(word) - 1;
}
DEVICE uint32_t bits_of(float value) {
    return __float_as_uint(value);
}
DEVICE float float_of(uint32_t bits) {
    return __uint_as_float(bits);
}
DEVICE float fast_exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}
DEVICE float fast_log2(float value) {
    return __log2f(value);
}
template <class T> DEVICE uint32_t narrow(float low, float high) {
    uint32_t word;
    if constexpr (std::is_same_v<T, BF16>)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
template <class T> DEVICE Pair widen(uint32_t word) {
    if constexpr (std::is_same_v<T, BF16>)
        return {float_of(word << 16), float_of(word & 0xffff0000u)};
    else
        return {__half2float(__ushort_as_half(word & 0xffff)),
                __half2float(__ushort_as_half(word >> 16))};
}

// ---- Memory ----

// Reads global memory that no running kernel writes.
DEVICE Chunk load_chunk(const void *global) {
    const uint4 value = __ldg(static_cast<const uint4 *>(global));
    return {{value.x, value.y, value.z, value.w}};
}
DEVICE void atomic_max(uint32_t *target, uint32_t value) {
    atomicMax(target, value);
}
DEVICE void atomic_or(uint32_t *target, uint32_t value) {
    atomicOr(target, value);
}
DEVICE void atomic_add(int64_t *target, uint32_t value) {
    atomicAdd(reinterpret_cast<unsigned long long *>(target), 0ull + value);
}
DEVICE void atomic_add(double *target, double value) {
    atomicAdd(target, value);
}
// Starts a copy of 16 bytes, or of 16 zeros when not `valid`: then `global` is not read.
DEVICE void copy_async(void *shared, const void *global, bool valid) {
    asm volatile(
        "{ .reg .pred p; setp.eq.b32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
        :
        : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(int{valid})
        : "memory");
}
DEVICE void copy_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int Pending> DEVICE void copy_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// An mbarrier lies in shared memory. Each of its phases ends when `threads` threads have arrived.
DEVICE void mbarrier_start(uint64_t *barrier, int threads) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(threads)
                 : "memory");
}
// Arrives at once, but the phase also lasts until the copies that this thread has started land.
DEVICE void mbarrier_arrive_after_copies(uint64_t *barrier) {
    asm volatile("{ .reg .b64 state; cp.async.mbarrier.arrive.shared.b64 [%0];"
                 "mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(barrier))
                 : "memory");
}
#if __CUDA_ARCH__ >= 900
#define DYNATTN_POLL "try_wait"
#else
#define DYNATTN_POLL "test_wait"
#endif
// The warp waits for the end of the phase whose number, from 0, has this parity.
DEVICE void mbarrier_wait(uint64_t *barrier, int parity) {
    asm volatile("{ .reg .pred p; again: mbarrier." DYNATTN_POLL ".parity.shared.b64 p, [%0], %1;"
                 "@!p bra again; }" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
    __syncwarp();
}

// ---- A warp's matrix product ----

// clang-format off
#define DYNATTN_LDMATRIX(form)                                                                     \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];"           \
                 : "=r"(out.word[0]), "=r"(out.word[1]), "=r"(out.word[2]), "=r"(out.word[3])      \
                 : "r"(shared_address(row)) : "memory")
#define DYNATTN_4(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define DYNATTN_A "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3])
#define DYNATTN_MMA(form, c)                                                                       \
    asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"          \
        : DYNATTN_4(c, 0) : DYNATTN_A, "r"(b0), "r"(b1))
// clang-format on

// Loads four 8 x 8 matrices of 16-bit elements; lane 8i + r points at row r of matrix i.
template <bool Transposed> DEVICE Chunk load_matrices(const void *row) {
    Chunk out;
    if constexpr (Transposed)
        DYNATTN_LDMATRIX(".trans");
    else
        DYNATTN_LDMATRIX("");
    return out;
}

// d[0..3] += a x b, for 16 rows, 8 columns and 32 bytes of depth.
template <class T> DEVICE void mma(typename T::Sum *d, const Chunk &a, uint32_t b0, uint32_t b1) {
    if constexpr (std::is_same_v<T, BF16>)
        DYNATTN_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    else if constexpr (std::is_same_v<T, F16>)
        DYNATTN_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    else
        DYNATTN_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
}

// ---- Hopper: the asynchronous product of a warpgroup, which is four warps ----

// clang-format off
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define DYNATTN_HOPPER(...) asm volatile(__VA_ARGS__)
#else
#define DYNATTN_HOPPER(...) __trap()
#endif
#define DYNATTN_16(c, i) DYNATTN_4(c, i), DYNATTN_4(c, i + 4), DYNATTN_4(c, i + 8), DYNATTN_4(c, i + 12)
#define DYNATTN_FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,"              \
                         "%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define DYNATTN_WGMMA_64(form, c, tail)                                                            \
    DYNATTN_HOPPER("{ .reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64"    \
                   form " {" DYNATTN_FIRST_32 "}, {%32,%33,%34,%35}, %36, p" tail "; }"            \
                   : DYNATTN_16(c, 0), DYNATTN_16(c, 16)                                           \
                   : DYNATTN_A, "l"(b), "r"(int{add}), "n"(int{Transposed}))
#define DYNATTN_WGMMA_128(form)                                                                    \
    DYNATTN_HOPPER("{ .reg .pred p; setp.ne.b32 p, %69, 0; wgmma.mma_async.sync.aligned.m64n128"   \
                   form " {" DYNATTN_FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,"  \
                   "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,"  \
                   "%63}, {%64,%65,%66,%67}, %68, p, 1, 1, %70; }"                                 \
                   : DYNATTN_16("+f", 0), DYNATTN_16("+f", 16), DYNATTN_16("+f", 32),              \
                     DYNATTN_16("+f", 48)                                                          \
                   : DYNATTN_A, "l"(b), "r"(int{add}), "n"(int{Transposed}))
// clang-format on

// Starts d = a x b (+ d), for 64 rows, 2 x Count columns and 32 bytes of depth. `b` describes a
// matrix in shared memory.
template <class T, bool Transposed, int Count>
DEVICE void wgmma(typename T::Sum (&d)[Count], const Chunk &a, uint64_t b, bool add) {
    static_assert(Count == 32 || (Count == 64 && !std::is_same_v<T, Int8>));
    if constexpr (std::is_same_v<T, Int8>)
        DYNATTN_WGMMA_64("k32.s32.s8.s8", "+r", "");
    else if constexpr (std::is_same_v<T, BF16> && Count == 32)
        DYNATTN_WGMMA_64("k16.f32.bf16.bf16", "+f", ", 1, 1, %38");
    else if constexpr (Count == 32)
        DYNATTN_WGMMA_64("k16.f32.f16.f16", "+f", ", 1, 1, %38");
    else if constexpr (std::is_same_v<T, BF16>)
        DYNATTN_WGMMA_128("k16.f32.bf16.bf16");
    else
        DYNATTN_WGMMA_128("k16.f32.f16.f16");
}
DEVICE void wgmma_fence() {
    DYNATTN_HOPPER("wgmma.fence.sync.aligned;" ::: "memory");
}
DEVICE void wgmma_commit() {
    DYNATTN_HOPPER("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int Pending> DEVICE void wgmma_wait() {
    DYNATTN_HOPPER("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
// Makes the copies that this thread has waited for visible to wgmma.
DEVICE void wgmma_publish() {
    DYNATTN_HOPPER("fence.proxy.async.shared::cta;" ::: "memory");
}
// Hides a register's history from the compiler, so that its uses stay behind a fence or a wait.
template <class T> DEVICE void pin(T &value) {
    if constexpr (std::is_same_v<T, float>)
        asm volatile("" : "+f"(value)::"memory");
    else if constexpr (std::is_pointer_v<T>)
        asm volatile("" : "+l"(value)::"memory");
    else
        asm volatile("" : "+r"(value)::"memory");
}
template <int Count> DEVICE void shrink_registers() {
    DYNATTN_HOPPER("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count> DEVICE void grow_registers() {
    DYNATTN_HOPPER("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// ---- Launching ----

inline const char *reason(cudaError_t error) {
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

template <class... Arguments>
const char *launch(void (*kernel)(Arguments...), int64_t blocks, int threads, int shared_bytes,
                   void *stream, Arguments... arguments) {
    if (blocks > INT32_MAX)
        return reason(cudaErrorInvalidConfiguration);
    if (blocks == 0)
        return nullptr;
    if (const char *error = reason(cudaFuncSetAttribute(
            kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes)))
        return error;
    void *pointers[] = {&arguments...};
    return reason(cudaLaunchKernel(kernel, dim3(blocks), dim3(threads), pointers, shared_bytes,
                                   static_cast<cudaStream_t>(stream)));
}

} // namespace dynattn
