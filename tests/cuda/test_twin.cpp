// The twin stands in for a GPU, so these check the twin: its layouts against positions worked out
// by hand from the PTX manual, and that it notices each mistake that it claims to notice.
#include "kernels/lister.cuh"
#include "primitives.cuh"

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "runner.h"

using namespace dynattn;

namespace {

std::string run(int threads, const std::function<void()> &kernel) {
    const char *fault = twin::run_grid(1, threads, 16384, kernel);
    return fault ? fault : "";
}

void expect_fault(const char *words, int threads, const std::function<void()> &kernel) {
    assert_true(run(threads, kernel).find(words) != std::string::npos);
}

constexpr uint32_t BF16_ONE = 0x3f80;
constexpr uint64_t DESCRIPTOR = 1ull << 62 | (1024ull >> 4) << 32 | (2048 >> 4) << 16;

uint64_t describe_shared() {
    return DESCRIPTOR | shared_address(shared_memory()) >> 4;
}

// The one element of the lanes' sums that is not zero, as 100 x lane + register.
template <class Sum> int only_nonzero(const std::vector<Sum> &sums, int each) {
    int found = -1;
    for (size_t i = 0; i < sums.size(); i++)
        if (sums[i] != 0)
            found = found == -1 ? static_cast<int>(i / each * 100 + i % each) : -2;
    return found;
}

TEST(mma_follows_the_manual) {
    // A[10][11] is a7 of lane 9, B[11][5] is b3 of lane 21, and D[10][5] is c3 of lane 10.
    std::vector<float> floats(size_t{32} * 4);
    run(32, [&] {
        const int lane = thread_index();
        mma<BF16>(&floats[4 * lane], {{0, 0, 0, lane == 9 ? BF16_ONE << 16 : 0}}, 0,
                  lane == 21 ? BF16_ONE << 16 : 0);
    });
    assert_int_equal(only_nonzero(floats, 4), 1003);

    // A[3][26] is a10 of lane 14, B[26][6] is b6 of lane 26, and D[3][6] is c0 of lane 15.
    std::vector<int32_t> integers(size_t{32} * 4);
    run(32, [&] {
        const int lane = thread_index();
        mma<Int8>(&integers[4 * lane], {{0, 0, lane == 14 ? 0xfd0000u : 0, 0}}, 0,
                  lane == 26 ? 0x050000 : 0);
    });
    assert_int_equal(only_nonzero(integers, 4), 1500);
    assert_int_equal(integers[60], -15);
}

TEST(ldmatrix_follows_the_manual) {
    Chunk plain = {}, transposed = {};
    run(32, [&] {
        auto *row = reinterpret_cast<uint16_t *>(shared_memory()) + 8 * thread_index();
        for (int column = 0; column < 8; column++)
            row[column] = thread_index() << 8 | column;
        const Chunk first = load_matrices<false>(row), second = load_matrices<true>(row);
        if (thread_index() == 13) {
            plain = first;
            transposed = second;
        }
    });
    assert_int_equal(plain.word[2], 0x13031302);      // matrix 2, row 3, columns 2 and 3
    assert_int_equal(transposed.word[2], 0x13031203); // matrix 2, column 3, rows 2 and 3
}

// A[10][11] times the one element of B, which lies at `offset`.
template <bool Transposed> int wgmma_with_one_at(int offset) {
    std::vector<float> sums;
    run(32, [&] {
        if (thread_index() == 0) {
            std::memset(shared_memory(), 0, 16384);
            *reinterpret_cast<uint16_t *>(shared_memory() + offset) = BF16_ONE;
        }
        const Chunk a = {{0, 0, 0, thread_index() == 9 ? BF16_ONE << 16 : 0}};
        float d[64] = {};
        wgmma_fence();
        wgmma<BF16, Transposed>(d, a, describe_shared(), false);
        wgmma_commit();
        wgmma_wait<0>();
        sums.insert(sums.end(), d, d + 64);
    });
    return only_nonzero(sums, 64);
}

TEST(wgmma_follows_the_manual) {
    // B[11][77] gives D[10][77], which is d39 of lane 10.
    assert_int_equal(wgmma_with_one_at<false>(9 * 1024 + 5 * 128 + (1 ^ 5) * 16 + 3 * 2), 1039);
    assert_int_equal(wgmma_with_one_at<true>(2048 + 1024 + 3 * 128 + (1 ^ 3) * 16 + 5 * 2), 1039);
}

TEST(conversions_round_to_nearest_even) {
    assert_int_equal(narrow<F16>(1 + 0x1p-11f, 1 + 0x3p-11f), 0x3c023c00);
    assert_int_equal(narrow<F16>(65519, -65520), 0xfc007bff);
    assert_int_equal(narrow<F16>(0x1p-25f, 0x3p-25f), 0x00020000);
    assert_int_equal(narrow<BF16>(1 + 0x1p-8f, 1 + 0x3p-8f), 0x3f823f80);
    for (uint32_t bits = 0; bits <= 0x7c00; bits++)
        assert_int_equal(narrow<F16>(widen<F16>(bits).low, 0), bits);
}

TEST(a_copy_lands_only_at_its_wait) {
    const Chunk source = {{1, 2, 3, 4}};
    uint32_t before = 0, after = 0;
    run(32, [&] {
        auto *target = reinterpret_cast<Chunk *>(shared_memory()) + thread_index();
        *target = source;
        copy_async(target, &source, true);
        copy_commit();
        copy_wait<1>();
        before = target->word[2];
        copy_wait<0>();
        after = target->word[2];
    });
    assert_int_equal(before, 0xffffffff);
    assert_int_equal(after, 3);
}

// Warp 1 copies a chunk for each lane, and warp 0 runs `read` after the mbarrier's phase.
std::string hand_over_copies(int arrivals, const std::function<void()> &read) {
    static const Chunk source = {{1, 2, 3, 4}};
    return run(64, [&] {
        auto *filled = reinterpret_cast<uint64_t *>(shared_memory() + 16000);
        if (thread_index() == 0)
            mbarrier_start(filled, arrivals);
        barrier_wait(0, 64);
        if (thread_index() >= 32) {
            copy_async(shared_memory() + 16 * lane(), &source, true);
            mbarrier_arrive_after_copies(filled);
        } else {
            mbarrier_wait(filled, 0);
            read();
        }
        barrier_wait(0, 64);
    });
}

TEST(an_mbarrier_waits_for_copies) {
    uint32_t seen = 0;
    const auto read = [&] { seen = reinterpret_cast<Chunk *>(shared_memory())[lane()].word[2]; };
    assert_true(hand_over_copies(32, read).empty());
    assert_int_equal(seen, 3);
    assert_true(hand_over_copies(33, read).find("never ends") != std::string::npos);
    const auto read_as_wgmma = [] { twin::shared_chunk(shared_address(shared_memory()), true); };
    assert_true(hand_over_copies(32, read_as_wgmma).find("not published") != std::string::npos);
    const auto publish_first = [&] {
        wgmma_publish();
        read_as_wgmma();
    };
    assert_true(hand_over_copies(32, publish_first).empty());
}

TEST(full_and_half_full_words_are_listed_with_no_bank_conflict) {
    for (const uint32_t word : {~0u, 0x55555555u}) {
        std::vector<std::set<int>> banks(count_bits(word)); // that each write of the warp falls in
        run(32, [&] {
            int write = 0;
            for_each_bit(word, [&](int /*place*/, int rank) {
                banks[write++].insert((lane() * count_bits(word) + rank) % 32);
            });
        });
        for (const auto &used : banks)
            assert_int_equal(used.size(), 32);
    }
}

TEST(mistakes_with_barriers_are_faults) {
    assert_true(run(64, [] { barrier_wait(3, 64); }).empty());
    expect_fault("never fills", 64, [] { barrier_wait(thread_index() / 32, 64); });
    expect_fault("never fills", 32, [] { barrier_arrive(1, 64); });
    expect_fault("disagree", 64, [] { barrier_wait(1, thread_index() < 32 ? 64 : 96); });
    expect_fault("twice", 64, [] {
        barrier_arrive(1, 64);
        barrier_arrive(1, 64);
    });
    expect_fault("diverge", 32, [] {
        if (thread_index() > 0)
            warp_add(1);
    });
}

TEST(mistakes_with_memory_are_faults) {
    static const Chunk source[2] = {};
    const auto product = [](bool fenced) {
        const Chunk a = {};
        float d[32] = {};
        if (fenced)
            wgmma_fence();
        wgmma<F16, false>(d, a, describe_shared(), false);
        wgmma_commit();
        wgmma_wait<0>();
    };
    expect_fault("out of range", 32, [] { load_matrices<false>(shared_memory() + 16384); });
    expect_fault("not aligned", 32, [] { load_matrices<false>(shared_memory() + 8); });
    expect_fault("not aligned", 32, [] { load_chunk(source[0].word + 1); });
    expect_fault("in flight", 32, [] { copy_async(shared_memory(), source, true); });
    expect_fault("without a fence", 32, [&] { product(false); });
    expect_fault("not published", 32, [&] {
        copy_async(shared_memory() + 16 * thread_index(), source, true);
        copy_commit();
        copy_wait<0>();
        product(true);
    });
}

} // namespace
