/* What the environment sets. docs/llama.md describes each variable. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct settings {
    double tolerance; /* 0 turns sparsity off */
    int64_t min_keys; /* -1 leaves it to the measured rule */
    bool log;
} settings;

/* Returns false if a value is bad, having said which. */
bool read_settings(settings *out);

/* Writes a line to stderr. The host's own log would do, but most of its tools hide it. */
#if defined(__MINGW32__) && !defined(__clang__) /* there "printf" means Microsoft's old one */
__attribute__((format(gnu_printf, 1, 2)))
#else
__attribute__((format(printf, 1, 2)))
#endif
void say(const char *format, ...);
