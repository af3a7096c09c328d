// Seeded layers of every shape, run back to back on one core and compared with the simulator. They
// include grouped heads, heads longer than the buffer, causal masks with more rows than keys,
// ragged sizes, ties, extreme elements, arbitrary registers and resets in mid-flight.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "bench.hpp"

namespace {

// Draws from the engine alone: the standard distributions differ between libraries.
class Dice {
  public:
    explicit Dice(unsigned seed) : random(seed) {}

    int between(int lowest, int highest) {
        return lowest + static_cast<int>(random() % (highest - lowest + 1));
    }

    template <typename T> T one_of(std::initializer_list<T> choices) {
        return choices.begin()[random() % choices.size()];
    }

    // From 1 to `highest`, often at an end or beside a multiple of `step`.
    int size(int step, int highest) {
        const int near_step = step * between(1, highest / step) + between(-1, 1);
        return one_of({between(1, step), highest, std::clamp(near_step, 1, highest),
                       between(1, highest), between(1, highest)});
    }

    // Of any magnitude that fits, with both ends of the range.
    int of_bits(int bits) {
        const int highest = (1 << bits) - 1;
        return one_of({0, highest, between(0, highest), between(0, highest) >> between(0, bits),
                       between(0, highest) >> between(0, bits)});
    }

    // Q, K and V, roughly normal.
    std::vector<float> activations(const dynattn_sim_head &shape) {
        std::vector<float> values((shape.rows + 2 * shape.keys) * shape.head_size);
        for (float &value : values) {
            value = (between(-999, 999) + between(-999, 999) + between(-999, 999)) / 1000.F;
        }
        return values;
    }

  private:
    std::mt19937 random;
};

dynattn_sim_head random_shape(const Model &model, Dice &dice) {
    // The larger sizes take seconds for each window.
    const int windows = model.get("window_rows") <= 8 ? 6 : 2;
    dynattn_sim_head shape{};
    shape.rows = dice.size(model.get("window_rows"), windows * model.get("window_rows"));
    shape.keys =
        dice.size(model.get("m"), model.buffer_keys * dice.one_of({1, 1, windows / 2 + 1}));
    shape.head_size = dice.size(model.get("arrays"), model.largest_head_size());
    shape.causal = dice.between(0, 1);
    if (dice.between(0, 3) == 0) {
        shape.rows = shape.keys = windows == 2 ? shape.rows : shape.keys;
    }
    return shape;
}

// Ties everywhere, and the widest products and sums.
void push_elements_to_extremes(Head &head, Dice &dice) {
    for (std::vector<int16_t> *elements : {&head.q, &head.k, &head.v}) {
        const auto extreme = [&] { return dice.one_of<int16_t>({-32768, -32767, -1, 0, 32767}); };
        if (dice.between(0, 1)) {
            std::fill(elements->begin(), elements->end(), extreme());
        } else {
            std::generate(elements->begin(), elements->end(), extreme);
        }
    }
}

// Settings that no host would choose: everything saturates or vanishes somewhere.
void scramble_registers(dynattn_sim_head &registers, int predict_bits, Dice &dice) {
    registers.query_factor = dice.of_bits(predict_bits + 9);
    registers.estimate_factor = dice.of_bits(16);
    registers.estimate_shift = dice.of_bits(6);
    registers.score_shift = dice.of_bits(5);
    registers.high_share = dice.of_bits(25);
    registers.low_share = dice.of_bits(25);
}

// As the host would make it, with scores from flat to sharply peaked, or else spoilt.
Head random_head(const Model &model, const dynattn_sim_head &shape, Dice &dice) {
    const double scale = dice.one_of({0.05, 1., 3., 30.}) / std::sqrt(shape.head_size);
    Head head = model.quantize(shape, dice.activations(shape), scale);
    if (dice.between(0, 3) == 0) {
        push_elements_to_extremes(head, dice);
    }
    if (dice.between(0, 3) == 0) {
        scramble_registers(head.registers, model.get("predict_bits"), dice);
    }
    return head;
}

Layer random_layer(const Model &model, Dice &dice) {
    const dynattn_sim_head shape = random_shape(model, dice);
    const int most = model.get("window_rows") <= 8 ? 3 : 2;
    Layer layer{{}, dice.one_of({1, 1, most})};
    for (int i = 0, heads = layer.group * dice.one_of({1, 1, most}); i < heads; i++) {
        layer.heads.push_back(random_head(model, shape, dice));
        Head &head = layer.heads.back();
        head.k = layer.heads[i - i % layer.group].k;
        head.v = layer.heads[i - i % layer.group].v;
        head.registers.high_share = layer.shape().high_share;
        head.registers.low_share = layer.shape().low_share;
    }
    return layer;
}

Head short_head(const Model &model, int64_t rows, int64_t keys, Dice &dice) {
    dynattn_sim_head shape{};
    shape.rows = rows;
    shape.keys = keys;
    shape.head_size = 1;
    return model.quantize(shape, dice.activations(shape), 1);
}

// The most keys, each with the largest weight there is and the most negative value.
Head fullest_sums(const Model &model, Dice &dice) {
    Head head = short_head(model, 1, MAX_LENGTH, dice);
    head.q = {127 * 16};
    head.k.assign(MAX_LENGTH, 16);
    head.v.assign(MAX_LENGTH, -32768);
    head.registers.score_shift = head.registers.high_share = 0;
    return head;
}

void compare(const Model &model, Bench &bench, const Layer &layer, Dice &dice) {
    const Outcome expected = model.run(layer);
    if (dice.between(0, 7) == 0) { // a reset in mid-flight must leave nothing behind
        bench.run(layer, {}, dice.between(1, static_cast<int>(expected.cycles)));
    }
    // Stalled first, so that it cannot pass on what the other run left in the memories.
    const auto rate = [&] { return dice.one_of({0., 0.3, 0.7, 0.95}); };
    require_same_results(layer, bench.run(layer, {rate(), rate()}), expected);
    const Outcome unstalled = bench.run(layer, {});
    require_same_results(layer, unstalled, expected);
    require_same_timing(unstalled, expected);
}

// Takes every counter and every sum to its end.
void compare_longest(const Model &model, Bench &bench) {
    Dice dice(0);
    for (const Head &head : {fullest_sums(model, dice), short_head(model, MAX_LENGTH, 3, dice)}) {
        const Layer layer{{head}};
        const Outcome expected = model.run(layer), found = bench.run(layer, {});
        require_same_results(layer, found, expected);
        require_same_timing(found, expected);
    }
}

} // namespace

int run_tests(const Model &model, int layers) {
    Bench bench(1);
    for (int seed = 1; seed <= layers; seed++) {
        Dice dice(seed);
        const Layer layer = random_layer(model, dice);
        try {
            compare(model, bench, layer, dice);
        } catch (const std::runtime_error &error) {
            const dynattn_sim_head &shape = layer.shape();
            std::fprintf(stderr, "layer %d (%zu heads, %d rows, %d keys, size %d, causal %d): %s\n",
                         seed, layer.heads.size(), static_cast<int>(shape.rows),
                         static_cast<int>(shape.keys), shape.head_size, shape.causal, error.what());
            return 1;
        }
    }
    if (model.get("window_rows") <= 8) { // the larger sizes would take many minutes
        compare_longest(model, bench);
    }
    std::printf("%d random layers match the simulator bit for bit, and cycle for cycle\n", layers);
    return 0;
}
