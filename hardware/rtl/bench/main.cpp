// The Verilated core of one size, beside the simulator's preset DYNAX_PRESET.
#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "bench.hpp"

namespace {

const char *const USAGE = "usage: bench test LAYERS\n"
                          "       bench head ROWS KEYS SIZE CAUSAL SCALE WAVE < float32 Q, K, V\n"
                          "       bench misbehave";

Head read_head(const Model &model, char **arguments) {
    dynattn_sim_head shape{};
    shape.rows = std::stoi(arguments[0]);
    shape.keys = std::stoi(arguments[1]);
    shape.head_size = std::stoi(arguments[2]);
    shape.causal = std::stoi(arguments[3]);
    if (std::min<int64_t>({shape.rows, shape.keys, shape.head_size}) < 1 ||
        std::max(shape.rows, shape.keys) > MAX_LENGTH ||
        shape.head_size > model.largest_head_size()) {
        throw std::runtime_error(DYNAX_PRESET " takes up to " + std::to_string(MAX_LENGTH) +
                                 " rows and keys, of size up to " +
                                 std::to_string(model.largest_head_size()));
    }
    std::vector<float> values((shape.rows + 2 * shape.keys) * shape.head_size);
    if (std::fread(values.data(), sizeof(float), values.size(), stdin) != values.size()) {
        throw std::runtime_error("the input ends before Q, K and V do");
    }
    return model.quantize(shape, values, std::stod(arguments[4]));
}

void run_head(const Model &model, char **arguments) {
    const Layer head{{read_head(model, arguments)}};
    const Outcome expected = model.run(head);
    const Outcome unstalled = Bench(1, arguments[5]).run(head, {});
    require_same_results(head, unstalled, expected);
    const auto rounds = std::count_if(unstalled.events.begin(), unstalled.events.end(),
                                      [](const auto &event) { return event.second == "execute"; });
    std::printf(DYNAX_PRESET ": %zu scores kept, in %td rounds\n", unstalled.schedule.size(),
                rounds);
    std::printf("No stalls: %" PRId64 " cycles; the simulator takes %" PRId64 "\n",
                unstalled.cycles, expected.cycles);
    std::fflush(stdout);
    require_same_timing(unstalled, expected);

    const Outcome stalled = Bench(2).run(head, {0.5, 0.75});
    require_same_results(head, stalled, expected);
    std::printf("Random stalls: %" PRId64 " cycles\n", stalled.cycles);
    std::puts("Pattern, schedule and output match the simulator bit for bit in both runs");
}

} // namespace

int main(int count, char **arguments) {
    try {
        const Model model(DYNAX_PRESET, Bench(1).buffer_keys());
        const std::string command = count > 1 ? arguments[1] : "";
        if (command == "test" && count == 3) {
            return run_tests(model, std::stoi(arguments[2]));
        }
        if (command == "head" && count == 8) {
            run_head(model, arguments + 2);
        } else if (command == "misbehave" && count == 2) {
            Bench(1).give_an_unwanted_row();
        } else {
            throw std::runtime_error(USAGE);
        }
        return 0;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
