// The DynaX core behind AXI: an AXI4-Lite slave for its registers, and an AXI4 master that streams
// Q, K and V from memory and the output back. docs/rtl.md describes the registers and the layout
// in memory, and driver/dynax.c drives it. The ports have the names that AXI tools look for.
//
// After an error response or an abort, the device completes every burst that it has begun, and
// only then reports that it is done, so its memory may then be reused.
module dynax_device
  import dynax_pkg::*;
#(
    parameter int PredictRows    = 32,
    parameter int PredictColumns = 32,
    parameter int PredictBits    = 4,
    parameter int QueryPruning   = 2,
    parameter int N              = 8,
    parameter int M              = 32,
    parameter int Arrays         = 4,
    parameter int ArrayRows      = 32,
    parameter int WindowRows     = 128,
    parameter int DivideLanes    = 32,
    parameter int BufferKeys     = 1024,
    parameter int BusBits        = 512,  // from 64 to half a row of the largest head size
    parameter int AddressBits    = 40
) (
    input  logic                   clk_i,
    input  logic                   rst_ni,  // synchronous
    output logic                   interrupt_o,
    // Registers.
    input  logic                   s_axil_awvalid, s_axil_wvalid, s_axil_bready,
    output logic                   s_axil_awready, s_axil_wready, s_axil_bvalid,
    input  logic                   s_axil_arvalid, s_axil_rready,
    output logic                   s_axil_arready, s_axil_rvalid,
    input  logic [7:0]             s_axil_awaddr, s_axil_araddr,
    input  logic [31:0]            s_axil_wdata,
    input  logic [3:0]             s_axil_wstrb,
    output logic [31:0]            s_axil_rdata,
    output logic [1:0]             s_axil_bresp, s_axil_rresp,
    // Memory. Every burst has the same ID, so responses come in order.
    output logic                   m_axi_awvalid, m_axi_wvalid, m_axi_bready,
    input  logic                   m_axi_awready, m_axi_wready, m_axi_bvalid,
    output logic                   m_axi_arvalid, m_axi_rready,
    input  logic                   m_axi_arready, m_axi_rvalid,
    output logic                   m_axi_awid, m_axi_arid,
    input  logic                   m_axi_bid, m_axi_rid,
    output logic [AddressBits-1:0] m_axi_awaddr, m_axi_araddr,
    output logic [7:0]             m_axi_awlen, m_axi_arlen,
    output logic [2:0]             m_axi_awsize, m_axi_arsize,
    output logic [1:0]             m_axi_awburst, m_axi_arburst,
    output logic [BusBits-1:0]     m_axi_wdata,
    output logic [BusBits/8-1:0]   m_axi_wstrb,
    output logic                   m_axi_wlast,
    input  logic [BusBits-1:0]     m_axi_rdata,
    input  logic                   m_axi_rlast,
    input  logic [1:0]             m_axi_bresp, m_axi_rresp
);
  localparam int HeadSize = PredictColumns * QueryPruning;
  localparam int RowWidth = HeadSize * WordBits;
  localparam int BeatBits = $clog2(RowWidth / BusBits);
  localparam int BusLog = $clog2(BusBits / 8);
  localparam int MaxHeads = 256;  // key heads, and query heads in a group
  localparam int Counters = 7;
  localparam int CounterBits = 48;

  if (BusBits < 64 || BusBits > 1024 || BeatBits < 1 || 8 << BusLog != BusBits
      || AddressBits < 32 || AddressBits > 64) begin : g_unsupported
    $error("dynax_device: BusBits or AddressBits is outside the limits in the condition above");
  end

  typedef enum logic [1:0] {Idle, Checking, Running, Stopping} state_t;
  typedef enum logic [2:0] {Fine, BadShape, BadAddress, ReadFailed, WriteFailed, Aborted} error_t;

  // Words 8 to 25, the last first.
  typedef struct packed {
    logic [4:0][63:0] addresses;  // of the scales, Q, K, V and the output
    logic [31:0] low_share, high_share, flags, group, key_heads, head_size, keys, rows;
  } settings_t;

  state_t state_q;
  error_t error_q;
  settings_t settings;
  command_t command;
  tensor_t tensor;
  logic start, abort, acknowledge, done_q, core_done, shape_fits, addresses_fit;
  logic reader_idle, writer_idle, read_failed, write_failed, unused;
  logic [4:0][AddressBits-1:0] bases;
  logic [3:0] pitch_d, pitch_q;
  logic [BeatBits-1:0] last_beat_d, last_beat_q;

  function automatic logic from_1_to(input logic [31:0] value, input int highest);
    from_1_to = value != '0 && value <= highest;
  endfunction

  // ---- The command ----

  assign command = '{count_t'(settings.rows), count_t'(settings.keys), count_t'(settings.head_size),
                     count_t'(settings.key_heads), count_t'(settings.group), settings.flags[0],
                     ShareBits'(settings.high_share), ShareBits'(settings.low_share)};
  assign shape_fits = from_1_to(settings.rows, MaxLength) && from_1_to(settings.keys, MaxLength)
      && from_1_to(settings.head_size, HeadSize) && from_1_to(settings.key_heads, MaxHeads)
      && from_1_to(settings.group, MaxHeads) && settings.flags[31:2] == '0
      && (settings.high_share | settings.low_share) >> ShareBits == '0;
  assign last_beat_d = BeatBits'((settings.head_size - 1) >> (BusLog - 1));
  assign interrupt_o = done_q && settings.flags[1];

  // A row is padded to a power of two and aligned to it, so no burst crosses a page of 4 KiB.
  always_comb begin
    pitch_d = 4'(BusLog);
    for (int i = 0; i < BeatBits; i++) if (last_beat_d[i]) pitch_d = 4'(BusLog + i + 1);
    addresses_fit = 1'b1;
    for (int i = 0; i < 5; i++) begin
      bases[i] = AddressBits'(settings.addresses[i]);
      addresses_fit &= settings.addresses[i] == 64'(bases[i])
          && (bases[i][11:0] & ~(12'hfff << pitch_q)) == '0;
    end
  end

  always_ff @(posedge clk_i) begin
    if (acknowledge) done_q <= 1'b0;
    case (state_q)
      Idle:
      if (start) {state_q, done_q, pitch_q, last_beat_q} <= {Checking, 1'b0, pitch_d, last_beat_d};
      Checking: begin
        state_q <= shape_fits && addresses_fit ? Running : Stopping;
        error_q <= !shape_fits ? BadShape : !addresses_fit ? BadAddress : Fine;
      end
      Running: if (core_done || error_q != Fine) state_q <= Stopping;
      default: if (reader_idle && writer_idle) {state_q, done_q} <= {Idle, 1'b1};
    endcase
    if (state_q != Checking && error_q == Fine) begin
      if (read_failed) error_q <= ReadFailed;
      else if (write_failed) error_q <= WriteFailed;
      else if (abort && state_q == Running) error_q <= Aborted;
    end
    if (!rst_ni) {state_q, error_q, done_q} <= {Idle, Fine, 1'b0};
  end

  // ---- The core and its streams. It is reset between commands. ----

  logic running, wanted, row_valid, out_valid, out_ready, block, round;
  request_t request;
  logic [RowWidth-1:0] row, out;
  logic [$clog2(N):0] kept;

  assign running = state_q == Running && error_q == Fine;

  dynax_core #(
      .PredictRows(PredictRows), .PredictColumns(PredictColumns), .PredictBits(PredictBits),
      .QueryPruning(QueryPruning), .N(N), .M(M), .Arrays(Arrays), .ArrayRows(ArrayRows),
      .WindowRows(WindowRows), .DivideLanes(DivideLanes), .BufferKeys(BufferKeys)
  ) u_core (
      .clk_i, .rst_ni(state_q == Running || state_q == Stopping), .command_i(command),
      .done_o(core_done), .wanted_o(wanted), .request_o(request), .valid_i(row_valid), .row_i(row),
      .out_valid_o(out_valid), .out_ready_i(out_ready), .out_o(out),
      .kept_o(kept), .block_o(block), .round_o(round)
  );

  dynax_reader #(.AddressBits(AddressBits), .BusBits(BusBits), .RowWidth(RowWidth)) u_reader (
      .clk_i, .rst_ni, .enable_i(running), .idle_o(reader_idle), .failed_o(read_failed),
      .bases_i(bases[3:0]), .pitch_i(pitch_q),
      .wanted_i(wanted), .request_i(request), .tensor_o(tensor), .valid_o(row_valid), .row_o(row),
      .arvalid_o(m_axi_arvalid), .arready_i(m_axi_arready), .araddr_o(m_axi_araddr),
      .rvalid_i(m_axi_rvalid), .rdata_i(m_axi_rdata), .rerror_i(m_axi_rresp[1]),
      .rlast_i(m_axi_rlast)
  );

  dynax_writer #(.AddressBits(AddressBits), .BusBits(BusBits), .RowWidth(RowWidth)) u_writer (
      .clk_i, .rst_ni, .restart_i(state_q == Checking), .enable_i(running),
      .idle_o(writer_idle), .failed_o(write_failed),
      .base_i(bases[4]), .pitch_i(pitch_q), .last_beat_i(last_beat_q),
      .valid_i(out_valid), .ready_o(out_ready), .row_i(out),
      .awvalid_o(m_axi_awvalid), .awready_i(m_axi_awready), .awaddr_o(m_axi_awaddr),
      .wvalid_o(m_axi_wvalid), .wready_i(m_axi_wready), .wdata_o(m_axi_wdata),
      .wlast_o(m_axi_wlast), .bvalid_i(m_axi_bvalid), .berror_i(m_axi_bresp[1])
  );

  assign {m_axi_awid, m_axi_arid} = '0;
  assign {m_axi_bready, m_axi_rready, m_axi_wstrb} = '1;
  assign {m_axi_awlen, m_axi_arlen} = {2{8'(last_beat_q)}};
  assign {m_axi_awsize, m_axi_arsize} = {2{3'(BusLog)}};
  assign {m_axi_awburst, m_axi_arburst} = {2{2'b01}};  // INCR
  assign unused = ^{m_axi_bid, m_axi_rid, m_axi_bresp[0], m_axi_rresp[0], s_axil_awaddr[1:0],
                    s_axil_araddr[1:0]};

  // ---- Counters and registers ----

  logic [Counters-1:0][$clog2(N):0] events;
  logic [Counters-1:0][CounterBits-1:0] counters_q;
  logic [63:0][31:0] words;

  always_comb begin
    events = '0;
    events[0][0] = 1'b1;  // cycles
    events[1][0] = running && wanted && !row_valid;  // of them, spent waiting for rows
    events[2] = kept;
    events[3][0] = block;
    events[4][0] = round;
    events[5][0] = m_axi_rvalid;
    events[6][0] = m_axi_wvalid && m_axi_wready;
  end

  always_ff @(posedge clk_i) begin
    for (int i = 0; i < Counters; i++) begin
      if (!rst_ni || state_q == Checking || state_q != Idle && events[i] != '0) begin
        counters_q[i] <= !rst_ni || state_q == Checking ? '0
                       : counters_q[i] + CounterBits'(events[i]);
      end
    end
  end

  always_comb begin
    words = '0;
    words[0] = "XNYD";  // the bytes D, Y, N, X in memory
    words[1] = 1;  // the version of this map
    words[2] = {16'(BusBits / 8), 16'(HeadSize)};
    words[3] = {4'(QueryPruning), 4'(PredictBits), 8'(N), 16'(M)};
    words[4] = {16'(AddressBits), 16'(BufferKeys)};
    words[6] = {22'b0, error_q == ReadFailed ? tensor : Scales, 1'b0, error_q, 2'b0, done_q,
                state_q != Idle};
    words[25:8] = settings;
    for (int i = 0; i < Counters; i++) words[32+2*i+:2] = 64'(counters_q[i]);
  end

  dynax_registers #(.Control(5), .FirstSetting(8), .Settings(18)) u_registers (
      .clk_i, .rst_ni, .locked_i(state_q != Idle), .settings_o(settings),
      .control_o({acknowledge, abort, start}),
      .words_i(words), .readable_i({18'b0, {14{1'b1}}, 6'b0, {18{1'b1}}, 1'b0, {7{1'b1}}}),
      .awvalid_i(s_axil_awvalid), .awaddr_i(s_axil_awaddr[7:2]),
      .wvalid_i(s_axil_wvalid), .wdata_i(s_axil_wdata), .wstrb_i(s_axil_wstrb),
      .write_ready_o(s_axil_awready),
      .bvalid_o(s_axil_bvalid), .bready_i(s_axil_bready), .berror_o(s_axil_bresp[1]),
      .arvalid_i(s_axil_arvalid), .arready_o(s_axil_arready), .araddr_i(s_axil_araddr[7:2]),
      .rvalid_o(s_axil_rvalid), .rready_i(s_axil_rready), .rdata_o(s_axil_rdata),
      .rerror_o(s_axil_rresp[1])
  );

  assign {s_axil_wready, s_axil_bresp[0], s_axil_rresp[0]} = {s_axil_awready, 2'b00};
endmodule
