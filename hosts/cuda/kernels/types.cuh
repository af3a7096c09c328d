// The vocabulary that the primitives and their host twin share.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace dynattn {

// Element types of a matrix product.
struct BF16 {
    using Sum = float;
};
struct F16 {
    using Sum = float;
};
struct Int8 {
    using Sum = int32_t;
};

// One 16-byte access. Also a thread's four registers of a left operand that is 32 bytes deep.
struct alignas(16) Chunk {
    uint32_t word[4];
};

struct alignas(8) Pair {
    float low, high;
};

} // namespace dynattn
