#include "board.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "Vdynax_device.h"

namespace {

constexpr size_t BEAT_BYTES = sizeof(Vdynax_device::m_axi_rdata);
constexpr int SLVERR = 2;

} // namespace

Board::Board() : context(std::make_unique<VerilatedContext>()) {
    context->randReset(2);
    context->randSeed(1);
    device = std::make_unique<Vdynax_device>(context.get());
    device->s_axil_awvalid = device->s_axil_wvalid = device->s_axil_arvalid = 0;
    device->s_axil_bready = device->s_axil_rready = 1;
    device->s_axil_wstrb = 15;
    device->m_axi_arready = device->m_axi_awready = 1;
    device->m_axi_rvalid = device->m_axi_bvalid = device->m_axi_wready = device->rst_ni = 0;
    for (const int level : {0, 1}) {
        device->clk_i = level;
        device->eval();
    }
    device->rst_ni = 1;
}

Board::~Board() {
    device->final();
}

dynax_device Board::open(size_t bytes) {
    memory.assign(bytes / 2, 0x5555);
    const dynax_platform platform{
        this,
        [](void *board, uint32_t offset) { return static_cast<Board *>(board)->read(offset); },
        [](void *board, uint32_t offset, uint32_t value) {
            static_cast<Board *>(board)->write(offset, value);
        },
        [](void *user) {
            Board &board = *static_cast<Board *>(user);
            for (int cycle = 0; cycle < 1000 && !board.idle(1); cycle++) {
            }
            return board.patience-- > 0;
        },
        memory.data(),
        BASE,
        bytes};
    dynax_device opened;
    if (const dynax_status status = dynax_open(&platform, &opened); status != DYNAX_OK) {
        throw std::runtime_error(dynax_explain(status));
    }
    return opened;
}

bool Board::idle(int cycles) {
    while (cycles-- > 0) {
        clock();
    }
    return device->interrupt_o;
}

uint32_t Board::read(uint32_t offset) {
    device->s_axil_araddr = offset;
    device->s_axil_arvalid = 1;
    while (!device->s_axil_rvalid) {
        clock();
    }
    device->s_axil_arvalid = 0;
    const uint32_t value = device->s_axil_rdata;
    clock();
    return value;
}

void Board::write(uint32_t offset, uint32_t value) {
    device->s_axil_awaddr = offset;
    device->s_axil_wdata = value;
    device->s_axil_awvalid = device->s_axil_wvalid = 1;
    while (!device->s_axil_bvalid) {
        clock();
    }
    device->s_axil_awvalid = device->s_axil_wvalid = 0;
    clock();
}

Board::Burst Board::burst_at(uint64_t address, int length) const {
    if (address < BASE || address + (length + 1) * BEAT_BYTES > BASE + 2 * memory.size()) {
        std::fprintf(stderr, "the device reached outside its memory\n");
        std::abort(); // an exception could not pass through the driver
    }
    return {address, now + LATENCY, length + 1, address == failing_address};
}

uint8_t *Board::next_beat(Burst &burst) {
    uint8_t *bytes = reinterpret_cast<uint8_t *>(memory.data()) + (burst.address - BASE);
    burst.address += BEAT_BYTES;
    burst.beats--;
    return bytes;
}

// The device's outputs depend on its registers alone, so they can be read before its inputs are
// set.
void Board::clock() {
    if (device->m_axi_arvalid) {
        reads.push_back(burst_at(device->m_axi_araddr, device->m_axi_arlen));
    }
    if (device->m_axi_awvalid) {
        writes.push_back(burst_at(device->m_axi_awaddr, device->m_axi_awlen));
    }
    device->m_axi_rvalid = !reads.empty() && reads.front().due <= now;
    if (device->m_axi_rvalid) {
        std::memcpy(&device->m_axi_rdata, next_beat(reads.front()), BEAT_BYTES);
        device->m_axi_rresp = reads.front().fails ? SLVERR : 0;
        device->m_axi_rlast = reads.front().beats == 0;
        if (device->m_axi_rlast) {
            reads.pop_front();
        }
    }
    device->m_axi_bvalid = !responses.empty() && responses.front().due <= now;
    if (device->m_axi_bvalid) {
        device->m_axi_bresp = responses.front().fails ? SLVERR : 0;
        responses.pop_front();
    }
    device->m_axi_wready = !writes.empty();
    if (device->m_axi_wvalid && device->m_axi_wready) {
        std::memcpy(next_beat(writes.front()), &device->m_axi_wdata, BEAT_BYTES);
        if (writes.front().beats == 0) {
            responses.push_back(writes.front());
            writes.pop_front();
        }
    }
    for (const int level : {0, 1}) {
        device->clk_i = level;
        device->eval();
    }
    now++;
}
