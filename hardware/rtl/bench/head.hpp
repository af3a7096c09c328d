// One command, and what the core or the simulator makes of it.
#ifndef DYNATTN_RTL_HEAD_HPP
#define DYNATTN_RTL_HEAD_HPP

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "dynattn/sim.h"

struct Head {
    dynattn_sim_head registers; // with its sizes; the pointers are unused
    std::vector<int16_t> q, k, v;
};

// The heads have the same sizes and shares, and those of a group the same keys and values.
struct Layer {
    std::vector<Head> heads;
    int group = 1;

    const dynattn_sim_head &shape() const {
        return heads[0].registers;
    }
};

struct Outcome {
    // {slot, PE, row in the window, key in the page} of each kept score, block after block.
    std::vector<std::array<int64_t, 4>> schedule;
    std::vector<int16_t> output; // [heads, rows, head_size]
    // {cycle, unit}: the first cycle of each round, and the last of every other unit's work.
    std::set<std::pair<int64_t, std::string>> events;
    int64_t cycles = 0;
};

// The simulator's preset of this size, with the RTL's buffer and with ports that never wait.
// Errors are thrown.
class Model {
  public:
    Model(const char *preset, int buffer_keys);
    Model(const Model &) = delete;
    Model &operator=(const Model &) = delete;
    ~Model();

    int get(const char *key) const;
    int largest_head_size() const;

    // `values` is Q, K and V, one after another. `shape` gives the sizes and the causal flag.
    Head quantize(const dynattn_sim_head &shape, const std::vector<float> &values,
                  double scale) const;
    Outcome run(Layer layer) const;

    const int buffer_keys;

  private:
    dynattn_sim_design *design = nullptr;
};

// Throws, naming the first difference in the schedule or the output.
void require_same_results(const Layer &layer, const Outcome &core, const Outcome &model);

// Throws unless every unit does every piece of work, and the layer ends, in the same cycle.
void require_same_timing(const Outcome &core, const Outcome &model);

#endif
