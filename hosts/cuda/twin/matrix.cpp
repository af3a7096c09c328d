// Written from NVIDIA's PTX ISA manual, element by element, and sharing no index arithmetic with
// the kernels. The manual's groupID is `group` here, and its threadID_in_group is `member`.
#include "matrix.h"

#include "async.h"
#include "warp.h"

#include <array>
#include <cstring>

namespace dynattn::twin {
namespace {

struct Position {
    int row, column;
};

// "Matrix Fragments for mma.m16n8k16 with floating point type", and "for mma.m16n8k32". Each warp
// of a wgmma holds 16 rows of A and D in the same way, with D repeating every 8 columns.
Position position_in_a(Element type, int lane, int i) {
    const int group = lane >> 2, member = lane % 4;
    if (type == Element::int8)
        return {i < 4 || (8 <= i && i < 12) ? group : group + 8,
                member * 4 + (i & 3) + (i < 8 ? 0 : 16)};
    return {i < 2 || (4 <= i && i < 6) ? group : group + 8, member * 2 + (i & 1) + (i < 4 ? 0 : 8)};
}

Position position_in_b(Element type, int lane, int i) {
    const int group = lane >> 2, member = lane % 4;
    if (type == Element::int8)
        return {member * 4 + (i & 3) + (i < 4 ? 0 : 16), group};
    return {member * 2 + (i & 1) + (i < 2 ? 0 : 8), group};
}

Position position_in_d(int lane, int i) {
    const int group = lane >> 2, member = lane % 4;
    return {i % 4 < 2 ? group : group + 8, member * 2 + (i & 1) + 8 * (i / 4)};
}

int bytes_of(Element type) {
    return type == Element::int8 ? 1 : 2;
}

float element(Element type, const void *elements, int i) {
    if (type == Element::int8)
        return static_cast<const int8_t *>(elements)[i];
    return from_16_bits(type, static_cast<const uint16_t *>(elements)[i]);
}

// What one lane brings to a product.
struct Operands {
    Element type;
    int columns;
    void *d;
    const Chunk *a;
    uint32_t b[2];
    uint64_t descriptor;
    bool transposed, add;
};
using Lanes = std::array<Operands, LANES>;
using Right = float[32][128];

Lanes collect(void *const operands[LANES]) {
    Lanes lanes;
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = *static_cast<Operands *>(operands[lane]);
    return lanes;
}

// Floats hold these int8 sums exactly: they stay below 2^24.
void multiply(const Lanes &lanes, const Right &b) {
    const Element type = lanes[0].type;
    const int depth = 32 / bytes_of(type), columns = lanes[0].columns;
    float a[16][32], product[16][128];
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < depth / 2; i++) {
            const Position at = position_in_a(type, lane, i);
            a[at.row][at.column] = element(type, lanes[lane].a, i);
        }
    for (int m = 0; m < 16; m++) {
        std::memset(product[m], 0, columns * sizeof(float));
        for (int k = 0; k < depth; k++)
            for (int n = 0; n < columns; n++)
                product[m][n] += a[m][k] * b[k][n];
    }
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < columns / 2; i++) {
            const Position at = position_in_d(lane, i);
            const auto write = [&](auto &d) {
                d = (lanes[lane].add ? d : 0) +
                    static_cast<std::decay_t<decltype(d)>>(product[at.row][at.column]);
            };
            if (type == Element::int8)
                write(static_cast<int32_t *>(lanes[lane].d)[i]);
            else
                write(static_cast<float *>(lanes[lane].d)[i]);
        }
}

void run_mma(void *const operands[LANES]) {
    const Lanes lanes = collect(operands);
    const Element type = lanes[0].type;
    Right b;
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 8 / bytes_of(type); i++) {
            const Position at = position_in_b(type, lane, i);
            b[at.row][at.column] = element(type, lanes[lane].b, i);
        }
    multiply(lanes, b);
}

// "Matrix Descriptor Format" and "Canonical Layouts", for the 128-byte swizzle. With T elements in
// 16 bytes, K-major is ((8,m),(T,2k)):((8T,SBO),(1,T)), and N-major is
// ((T,8,m),(8,k)):((1,T,LBO),(8T,SBO)). Swizzle<3,4,3> then acts on the address.
void read_described(const Operands &operands, Right &b) {
    const uint64_t descriptor = operands.descriptor;
    const auto field = [&](int bit) {
        return static_cast<uint32_t>(descriptor >> bit & 0x3fff) << 4;
    };
    const uint32_t start = field(0), leading = field(16), stride = field(32);
    if ((descriptor & ~0x3fff3fff3fffull) != 1ull << 62)
        fault("the twin knows only the 128-byte swizzle with no base offset");
    const auto chunk = [](uint32_t address) {
        return shared_chunk(address ^ (address >> 3 & 0x70), true);
    };
    const int t = 16 / bytes_of(operands.type);
    const int n_step = operands.transposed ? t : 1, k_step = operands.transposed ? 1 : t;
    for (int k = 0; k < 2 * t; k += k_step)
        for (int n = 0; n < operands.columns; n += n_step) {
            const char *elements = operands.transposed
                                       ? chunk(start + n / t % 8 * 16 + n / t / 8 * leading +
                                               k % 8 * 128 + k / 8 * stride)
                                       : chunk(start + n % 8 * 128 + n / 8 * stride + k / t * 16);
            for (int i = 0; i < t; i++)
                (operands.transposed ? b[k][n + i] : b[k + i][n]) =
                    element(operands.type, elements, i);
        }
}

void start_wgmma(void *const operands[LANES]) {
    const Lanes lanes = collect(operands);
    for (const Operands &lane : lanes)
        if (lane.descriptor != lanes[0].descriptor)
            fault("the lanes of a warp give wgmma different descriptors");
    Right early; // the hardware may read at any time from now to the wait
    read_described(lanes[0], early);
    start_product([lanes] {
        Right b;
        read_described(lanes[0], b);
        multiply(lanes, b);
    });
}

struct Load {
    uint32_t row;
    bool transposed;
    Chunk out;
};

// "ldmatrix": lanes 8i to 8i + 7 give the rows of matrix i, which goes to register i. Four
// consecutive lanes receive a row of it or, transposed, a column.
void run_ldmatrix(void *const operands[LANES]) {
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < LANES; lane++)
        std::memcpy(matrices[lane / 8][lane % 8],
                    shared_chunk(static_cast<Load *>(operands[lane])->row, false), 16);
    for (int lane = 0; lane < LANES; lane++) {
        Load &load = *static_cast<Load *>(operands[lane]);
        const int group = lane >> 2, first = lane % 4 * 2;
        for (int i = 0; i < 4; i++) {
            const auto at = [&](int along) -> uint32_t {
                return load.transposed ? matrices[i][along][group] : matrices[i][group][along];
            };
            load.out.word[i] = at(first) | at(first + 1) << 16;
        }
    }
}

template <class To, class From> To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

} // namespace

float from_16_bits(Element type, uint16_t bits) {
    if (type == Element::bf16)
        return same_bits<float>(uint32_t{bits} << 16);
    const uint32_t rest = bits & 0x7fff;
    const float magnitude = rest < 0x7c00    ? same_bits<float>(rest << 13) * 0x1p112f
                            : rest == 0x7c00 ? INFINITY
                                             : NAN;
    return bits >> 15 ? -magnitude : magnitude;
}

uint16_t to_16_bits(Element type, float value) {
    const auto bits = same_bits<uint32_t>(value);
    if (std::isnan(value))
        return 0x7fff;
    if (type == Element::bf16)
        return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const uint16_t sign = bits >> 16 & 0x8000;
    const float magnitude = std::fabs(value);
    if (magnitude >= 65520)
        return sign | 0x7c00;
    const int exponent = magnitude < 0x1p-14f ? -14 : std::ilogb(magnitude);
    const auto units = static_cast<int>(std::rint(std::ldexp(magnitude, 10 - exponent)));
    return sign | (((exponent + 14) << 10) + units);
}

Chunk ldmatrix(const void *row, bool transposed) {
    Load load = {address_of(row), transposed, {}};
    converge(run_ldmatrix, &load);
    return load.out;
}

void mma(Element type, void *d, const Chunk &a, uint32_t b0, uint32_t b1) {
    Operands operands = {type, 8, d, &a, {b0, b1}, 0, false, true};
    converge(run_mma, &operands);
}

void wgmma(Element type, int columns, void *d, const Chunk *a, uint64_t b, bool transposed,
           bool add) {
    Operands operands = {type, columns, d, a, {}, b, transposed, add};
    converge(start_wgmma, &operands);
}

} // namespace dynattn::twin
