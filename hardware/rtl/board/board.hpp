// The Verilated device with a memory, as a platform for the driver.
#ifndef DYNATTN_RTL_BOARD_HPP
#define DYNATTN_RTL_BOARD_HPP

#include <deque>
#include <memory>
#include <vector>

#include "dynax.h"

class VerilatedContext;
class Vdynax_device;

// The memory moves a beat a cycle each way, and answers a burst LATENCY cycles after its address.
// Every register of the device starts with random bits.
class Board {
  public:
    static constexpr uint64_t BASE = 0x40000000, LATENCY = 50;

    Board();
    ~Board();

    // Gives the board a new memory of this size, and opens the driver on it.
    dynax_device open(size_t bytes);

    // Lets time pass, and returns whether the interrupt is raised.
    bool idle(int cycles);

    // Faults, for tests.
    uint64_t failing_address = 0; // a burst that starts here is answered with SLVERR
    int64_t patience = INT64_MAX; // how many more times the driver may wait

  private:
    struct Burst {
        uint64_t address, due;
        int beats;
        bool fails;
    };

    uint32_t read(uint32_t offset);
    void write(uint32_t offset, uint32_t value);
    Burst burst_at(uint64_t address, int length) const;
    uint8_t *next_beat(Burst &burst);
    void clock();

    std::unique_ptr<VerilatedContext> context;
    std::unique_ptr<Vdynax_device> device;
    std::vector<int16_t> memory;
    std::deque<Burst> reads, writes, responses;
    uint64_t now = 0;
};

// Compares the driver with the simulator's preset, and tries its errors. Errors are thrown.
void test_driver(const char *preset);

#endif
