/* A simulator of a flat netlist with no delays, which counts how often each net changes.
 * switching.py builds the netlist and owns all of its memory. */
#include <stdint.h>
#include <stdlib.h>

typedef struct gate {
    uint32_t inputs[4], output;
    uint32_t table; /* bit i is the output when the inputs, the first lowest, spell i */
} gate;

typedef struct flip_flop {
    uint32_t enable, input, output; /* `enable` is that of its clock gate, or the constant 1 */
} flip_flop;

/* A dynax_ram. Its nets are `pins[first_pin]` and on: write, read, the two addresses, and the two
 * words. It keeps a byte for each bit, from `bits[first_bit]`. */
typedef struct memory {
    uint32_t width, address_bits, first_pin, first_bit, accesses;
} memory;

typedef struct netlist {
    uint64_t net_count, gate_count, flip_flop_count, memory_count;
    gate *gates;
    flip_flop *flip_flops;
    memory *memories;
    uint32_t *pins, *changes, *clocked; /* the last two by net, and by flip-flop */
    uint8_t *values, *next, *bits;
} netlist;

int sort_gates(const netlist *chip, gate *sorted);
void settle(const netlist *chip);
void tick(const netlist *chip);

/* Lists the gates so that each follows those that drive it. Returns nonzero if memory runs out. */
int sort_gates(const netlist *chip, gate *sorted) {
    uint32_t *waiting = calloc(chip->net_count, sizeof *waiting); /* 1 + its driver, until seen */
    uint32_t *stack = malloc((chip->gate_count + 1) * sizeof *stack);
    const int failed = !waiting || !stack;
    for (uint32_t i = 0; !failed && i < chip->gate_count; i++) {
        waiting[chip->gates[i].output] = i + 1;
    }
    for (uint32_t root = 0, depth = 0; !failed && root < chip->gate_count; root++) {
        if (waiting[chip->gates[root].output]) {
            waiting[chip->gates[root].output] = 0;
            stack[depth++] = root;
        }
        while (depth > 0) {
            const gate *top = &chip->gates[stack[depth - 1]];
            int pin = 0;
            while (pin < 4 && !waiting[top->inputs[pin]]) {
                pin++;
            }
            if (pin < 4) {
                stack[depth++] = waiting[top->inputs[pin]] - 1;
                waiting[top->inputs[pin]] = 0;
            } else {
                *sorted++ = *top;
                depth--;
            }
        }
    }
    free(waiting);
    free(stack);
    return failed;
}

void settle(const netlist *chip) {
    uint8_t *restrict values = chip->values;
    uint32_t *restrict changes = chip->changes;
    for (const gate *g = chip->gates, *end = g + chip->gate_count; g < end; g++) {
        const uint32_t *in = g->inputs;
        const int row =
            values[in[0]] | values[in[1]] << 1 | values[in[2]] << 2 | values[in[3]] << 3;
        const uint8_t value = g->table >> row & 1;
        changes[g->output] += value ^ values[g->output];
        values[g->output] = value;
    }
}

static uint8_t *word_at(const netlist *chip, const memory *ram, const uint32_t *address_pins) {
    uint32_t address = 0;
    for (uint32_t i = 0; i < ram->address_bits; i++) {
        address |= (uint32_t)chip->values[address_pins[i]] << i;
    }
    return chip->bits + ram->first_bit + (size_t)address * ram->width;
}

static void commit(const netlist *chip, uint32_t net) {
    chip->changes[net] += chip->next[net] ^ chip->values[net];
    chip->values[net] = chip->next[net];
}

/* A rising edge of the clock. */
void tick(const netlist *chip) {
    for (uint64_t i = 0; i < chip->flip_flop_count; i++) {
        const flip_flop *f = &chip->flip_flops[i];
        chip->clocked[i] += chip->values[f->enable];
        chip->next[f->output] = chip->values[chip->values[f->enable] ? f->input : f->output];
    }
    for (memory *ram = chip->memories; ram < chip->memories + chip->memory_count; ram++) {
        const uint32_t *pins = chip->pins + ram->first_pin,
                       *data = pins + 2 + 2 * ram->address_bits;
        const uint8_t writes = chip->values[pins[0]], reads = chip->values[pins[1]];
        const uint8_t *read = word_at(chip, ram, pins + 2 + ram->address_bits);
        uint8_t *written = word_at(chip, ram, pins + 2);
        for (uint32_t i = 0; reads && i < ram->width; i++) {
            chip->next[data[ram->width + i]] = read[i];
        }
        for (uint32_t i = 0; writes && i < ram->width; i++) {
            written[i] = chip->values[data[i]];
        }
        ram->accesses += writes + reads;
    }
    for (uint64_t i = 0; i < chip->flip_flop_count; i++) {
        commit(chip, chip->flip_flops[i].output);
    }
    for (const memory *ram = chip->memories; ram < chip->memories + chip->memory_count; ram++) {
        const uint32_t *output =
            chip->pins + ram->first_pin + 2 + 2 * ram->address_bits + ram->width;
        for (uint32_t i = 0; i < ram->width; i++) {
            commit(chip, output[i]);
        }
    }
}
