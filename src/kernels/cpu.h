/* What this CPU and its operating system allow. */
#ifndef DYN_CPU_H
#define DYN_CPU_H

#include <stdbool.h>

enum {
    DYN_CPU_AVX2 = 1 << 0,
    DYN_CPU_AVXVNNI = 1 << 1,
    DYN_CPU_AVX512 = 1 << 2,
    DYN_CPU_AVX512BF16 = 1 << 3,
    DYN_CPU_AMX = 1 << 4,
    DYN_CPU_NEON = 1 << 5
};

unsigned dyn_cpu_features(void);

/* Asks Linux, once, to let this process use AMX. It refuses if a signal stack is too small. */
bool dyn_amx_permitted(void);

#endif
