/* The table of instruction sets. */
#include "core/error.h"
#include "kernels/cpu.h"
#include "kernels/kernels.h"

enum { MAX_FILLS = 4 };

typedef struct isa {
    const char *name;
    unsigned needs;
    void (*fills[MAX_FILLS])(dyn_kernels *kernels); /* applied in order, over scalar */
} isa;

static const isa best_first[] = {
#if defined(__x86_64__)
    {"amx",
     DYN_CPU_AVX512 | DYN_CPU_AVX512BF16 | DYN_CPU_AMX,
     {dyn_fill_avx2, dyn_fill_avx512, dyn_fill_avx512bf16, dyn_fill_amx}},
    {"avx512bf16",
     DYN_CPU_AVX512 | DYN_CPU_AVX512BF16,
     {dyn_fill_avx2, dyn_fill_avx512, dyn_fill_avx512bf16}},
    {"avx512", DYN_CPU_AVX512, {dyn_fill_avx2, dyn_fill_avx512}},
    {"avxvnni", DYN_CPU_AVXVNNI, {dyn_fill_avx2, dyn_fill_avxvnni}},
    {"avx2", DYN_CPU_AVX2, {dyn_fill_avx2}},
#elif defined(__aarch64__)
    {"neon", DYN_CPU_NEON, {dyn_fill_neon}},
#endif
    {"scalar", 0, {NULL}},
};

enum { ISA_COUNT = sizeof best_first / sizeof *best_first };

static bool is_present(const isa *set) {
    return (dyn_cpu_features() & set->needs) == set->needs;
}

static bool is_permitted(const isa *set) {
    return !(set->needs & DYN_CPU_AMX) || dyn_amx_permitted();
}

const char *dynattn_isa_name(int32_t index) {
    for (int i = 0; i < ISA_COUNT && index >= 0; i++)
        if (is_present(&best_first[i]) && is_permitted(&best_first[i]) && index-- == 0)
            return best_first[i].name;
    return NULL;
}

dynattn_status dyn_choose_kernels(const char *name, dyn_kernels *kernels, const char **note) {
    *note = "";
    for (const isa *set = best_first; set < best_first + ISA_COUNT; set++) {
        if ((name && strcmp(name, set->name) != 0) || !is_present(set))
            continue;
        if (!is_permitted(set)) {
            *note = "the operating system refused AMX";
            continue;
        }
        *kernels = (dyn_kernels){.name = set->name};
        dyn_fill_scalar(kernels);
        for (int i = 0; i < MAX_FILLS && set->fills[i]; i++)
            set->fills[i](kernels);
        return DYNATTN_OK;
    }
    return DYN_UNSUPPORTED("isa \"%.40s\" is not one that this machine runs; its best is \"%s\"",
                           name, dynattn_isa_name(0));
}
