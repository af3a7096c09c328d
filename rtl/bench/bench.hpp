// Drives the Verilated core through its streams.
#ifndef DYNATTN_RTL_BENCH_HPP
#define DYNATTN_RTL_BENCH_HPP

#include <memory>
#include <random>

#include "head.hpp"

class VerilatedContext;
class VerilatedFstC;
class Vdynax_bench;

constexpr int MAX_ROWS = 32768; // dynax_pkg::MaxRows

// The chance in each cycle that a source holds its next row back, or the sink is not ready.
struct Stalls {
    double q = 0, k = 0, v = 0, out = 0;
};

// Every register and memory starts with random bits. Errors are thrown; a failed assertion aborts.
class Bench {
  public:
    // Writes an FST waveform if `wave` is not empty.
    explicit Bench(unsigned seed, const std::string &wave = "");
    ~Bench();

    int max_keys() const;

    // Gives the core a head's registers, and returns whether it took them on.
    bool offer(const dynattn_sim_head &registers);

    // Runs a head to its end, or for `cycles` if that comes first.
    Outcome run(const Head &head, const Stalls &stalls, int64_t cycles = INT64_MAX);

    void reset();

    // Breaks the rules of the query stream, so that a test can see the assertions work.
    void withdraw_a_query();

  private:
    struct Source;

    bool chance(double probability);
    void present(Source &source, double stall);
    void settle();
    void clock();

    std::mt19937 random;
    std::unique_ptr<VerilatedContext> context;
    std::unique_ptr<Vdynax_bench> core;
    std::unique_ptr<VerilatedFstC> trace;
};

// The seeded comparison of `heads` random heads. Returns the exit status.
int run_tests(const Model &model, int heads);

#endif
