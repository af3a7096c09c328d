/* Turns the fuzzer's bytes into values. Zero bytes, and those past the end, give ordinary ones. */
#ifndef FUZZ_BYTES_H
#define FUZZ_BYTES_H

#include <dynattn/dynattn.h>

void begin_input(const uint8_t *data, size_t size);
void free_owned(void);

int byte(void);

/* Mostly `usual`, and else something extreme. */
int64_t mostly(int64_t usual);
double mostly_real(double usual);

/* Zeroed memory, until free_owned(). */
void *own(size_t bytes);

/* Its numbers may be wild, and its description may be one that must be refused. */
dynattn_tensor tensor(int dtype, int64_t b, int64_t h, int64_t rows, int64_t columns);

#endif
