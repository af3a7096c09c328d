// Drives the Verilated core through its ports.
#ifndef DYNATTN_RTL_BENCH_HPP
#define DYNATTN_RTL_BENCH_HPP

#include <memory>
#include <random>

#include "head.hpp"

class VerilatedContext;
class VerilatedFstC;
class Vdynax_bench;

constexpr int MAX_LENGTH = 32768; // dynax_pkg::MaxLength

// The chance in each cycle that the next row is held back, or that the output is not taken.
struct Stalls {
    double in = 0, out = 0;
};

// Every register and memory starts with random bits. Errors are thrown; a failed assertion aborts.
class Bench {
  public:
    // Writes an FST waveform if `wave` is not empty.
    explicit Bench(unsigned seed, const std::string &wave = "");
    ~Bench();

    int buffer_keys() const;

    // Resets the core and runs a layer to its end, or for `cycles` if that comes first.
    Outcome run(const Layer &layer, const Stalls &stalls, int64_t cycles = INT64_MAX);

    // Breaks the rules of the input port, so that a test can see the assertions work.
    void give_an_unwanted_row();

  private:
    bool chance(double probability);
    void reset(const Layer &layer);
    void present_row(const Layer &layer, int64_t number);
    void clock();

    std::mt19937 random;
    std::unique_ptr<VerilatedContext> context;
    std::unique_ptr<Vdynax_bench> core;
    std::unique_ptr<VerilatedFstC> trace;
};

// The seeded comparison of `layers` random layers. Returns the exit status.
int run_tests(const Model &model, int layers);

#endif
