// One head, and what the core or the simulator makes of it.
#ifndef DYNATTN_RTL_HEAD_HPP
#define DYNATTN_RTL_HEAD_HPP

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "dynattn/sim.h"

struct Head {
    dynattn_sim_head registers; // with its sizes; the pointers are unused
    std::vector<int16_t> q, k, v;
};

struct Outcome {
    std::vector<uint8_t> pattern;                 // [rows, keys]
    std::vector<std::array<int64_t, 4>> schedule; // {slot, PE, row, key}, block after block
    std::vector<int16_t> output;                  // [rows, head_size]
    std::set<std::tuple<int64_t, std::string, int64_t>> ends; // {cycle, unit, array}
    int64_t cycles = 0;
};

// The simulator's preset of this size, with ports that never wait. Errors are thrown.
class Model {
  public:
    explicit Model(const char *preset);
    Model(const Model &) = delete;
    Model &operator=(const Model &) = delete;
    ~Model();

    int get(const char *key) const;
    int largest_head_size() const;

    // `values` is Q, K and V, one after another. `shape` gives the sizes and the causal flag.
    Head quantize(const dynattn_sim_head &shape, const std::vector<float> &values,
                  double scale) const;
    Outcome run(Head head) const;

  private:
    dynattn_sim_design *design = nullptr;
};

// Throws, naming the first difference in the pattern, the schedule or the output.
void require_same_results(const Head &head, const Outcome &core, const Outcome &model);

// Throws unless every unit ends every piece of work, and the head ends, in the same cycle.
void require_same_timing(const Outcome &core, const Outcome &model);

#endif
