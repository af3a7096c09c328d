// The driver on the Verilated device of one size, whose simulator preset is DYNAX_PRESET.
#include <cinttypes>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "board.hpp"

namespace {

const char *const USAGE =
    "usage: board test\n"
    "       board layer HEADS KEY_HEADS ROWS KEYS SIZE CAUSAL SCALE HIGH LOW < float32 Q, K, V\n"
    "The second prints a line of counters as JSON, and then the output as float32.";

void run_layer(char **words) {
    const dynax_layer layer{std::stoi(words[0]), std::stoi(words[1]), std::stoi(words[2]),
                            std::stoi(words[3]), std::stoi(words[4]), std::stoi(words[5]) != 0,
                            std::stod(words[6]), std::stod(words[7]), std::stod(words[8])};
    Board board;
    dynax_device device = board.open(0);
    const uint64_t bytes = dynax_memory_needed(&device, &layer);
    if (bytes == 0) {
        throw std::runtime_error(DYNAX_PRESET " takes up to " + std::to_string(DYNAX_MAX_LENGTH) +
                                 " tokens, in heads of size up to " +
                                 std::to_string(device.max_head_size));
    }
    device = board.open(bytes);
    const size_t queries = size_t{1} * layer.heads * layer.rows * layer.head_size;
    const size_t keys = size_t{1} * layer.key_heads * layer.keys * layer.head_size;
    std::vector<float> input(queries + 2 * keys), output(queries);
    if (std::fread(input.data(), sizeof(float), input.size(), stdin) != input.size()) {
        throw std::runtime_error("the input ends before Q, K and V do");
    }
    dynax_counters counted;
    const dynax_status status = dynax_attention(&device, &layer, &input[0], &input[queries],
                                                &input[queries + keys], output.data(), &counted);
    if (status != DYNAX_OK) {
        throw std::runtime_error(dynax_explain(status));
    }
    std::printf("{\"cycles\": %" PRIu64 ", \"kept\": %" PRIu64 ", \"bytes\": %" PRIu64 "}\n",
                counted.cycles, counted.kept_scores, counted.read_bytes + counted.written_bytes);
    std::fwrite(output.data(), sizeof(float), output.size(), stdout);
}

} // namespace

int main(int count, char **arguments) {
    try {
        const std::string command = count > 1 ? arguments[1] : "";
        if (command == "test" && count == 2) {
            test_driver(DYNAX_PRESET);
            std::puts("The driver matches the simulator bit for bit, and reports every fault");
        } else if (command == "layer" && count == 11) {
            run_layer(arguments + 2);
        } else {
            throw std::runtime_error(USAGE);
        }
        return 0;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
