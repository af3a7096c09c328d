#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include "kernels/cpu.h"

#include <stdatomic.h>

#if defined(__x86_64__)
#include <cpuid.h>

static bool has(unsigned word, unsigned bits) {
    return (word & bits) == bits;
}

static unsigned detect(void) {
    unsigned a;
    unsigned b;
    unsigned c;
    unsigned d;
    if (!__get_cpuid(1, &a, &b, &c, &d) ||
        !has(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_POPCNT))
        return 0;
    unsigned saved; /* the register files that the system saves */
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has(saved, 0x6) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2 | bit_BMI))
        return 0;
    unsigned features = DYN_CPU_AVX2;
    if (has(saved, 0xE0) && has(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) &&
        has(c, bit_AVX512VNNI))
        features |= DYN_CPU_AVX512;
    if (has(saved, 0x60000) && has(d, 1U << 22 | 1U << 24 | 1U << 25)) /* bf16, tiles, int8 */
        features |= DYN_CPU_AMX;
    if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d))
        features |=
            (has(a, 1U << 4) ? DYN_CPU_AVXVNNI : 0) | (has(a, 1U << 5) ? DYN_CPU_AVX512BF16 : 0);
    return features;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static unsigned detect(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? DYN_CPU_NEON : 0;
}
#else
static unsigned detect(void) {
    return 0;
}
#endif

unsigned dyn_cpu_features(void) {
    enum { KNOWN = 1 << 30 };
    static atomic_uint features; /* cpuid takes tens of microseconds in a virtual machine */
    if (!atomic_load(&features))
        atomic_store(&features, detect() | KNOWN);
    return atomic_load(&features);
}

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>

bool dyn_amx_permitted(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    static atomic_int answer;
    if (!atomic_load(&answer))
        atomic_store(&answer, syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) ? -1 : 1);
    return atomic_load(&answer) > 0;
}
#else
bool dyn_amx_permitted(void) {
    return false;
}
#endif
