// The core as bench.cpp drives it. This adds assertions on every stream, and reports what does
// not show at the ports: the pattern, the schedule, and when each unit ends a piece of work.
module dynax_bench
  import dynax_pkg::*;
#(
    parameter  int PredictRows    = 32,
    parameter  int PredictColumns = 32,
    parameter  int PredictBits    = 4,
    parameter  int QueryPruning   = 2,
    parameter  int N              = 8,
    parameter  int M              = 32,
    parameter  int Arrays         = 4,
    parameter  int ArrayRows      = 32,
    parameter  int WindowRows     = 128,
    parameter  int DivideLanes    = 16,
    parameter  int MaxKeys        = 1024,
    localparam int RowWidth       = PredictColumns * QueryPruning * DataBits
) (
    input  logic                  clk_i,
    input  logic                  rst_ni,
    input  logic                  head_valid_i,
    output logic                  head_ready_o,
    input  logic [ CountBits-1:0] rows_i, keys_i, head_size_i,
    input  logic                  causal_i,
    input  logic [FactorBits-1:0] query_factor_i, key_factor_i,
    input  logic [  DataBits-1:0] estimate_factor_i,
    input  logic [ ShiftBits-1:0] estimate_shift_i, score_shift_i,
    input  logic [ ShareBits-1:0] high_share_i, low_share_i,
    output logic                  refused_o,
    input  logic                  q_valid_i, k_valid_i, v_valid_i,
    output logic                  q_ready_o, k_ready_o, v_ready_o,
    input  logic [  RowWidth-1:0] q_i, k_i, v_i,
    output logic                  out_valid_o,
    input  logic                  out_ready_i,
    output logic [  RowWidth-1:0] out_o,
    output int                    max_keys_o
);
  import "DPI-C" function void bench_kept(input int row, input int key);
  import "DPI-C" function void bench_placed(input int slot, input int column, input int row,
                                            input int key);
  import "DPI-C" function void bench_ended(input string unit, input int array);

  head_t head_i;

  assign head_i = {rows_i, keys_i, causal_i, head_size_i, query_factor_i, key_factor_i,
                   estimate_factor_i, estimate_shift_i, score_shift_i, high_share_i, low_share_i};
  assign max_keys_o = MaxKeys;

  dynax_core #(
      .PredictRows(PredictRows), .PredictColumns(PredictColumns), .PredictBits(PredictBits),
      .QueryPruning(QueryPruning), .N(N), .M(M), .Arrays(Arrays), .ArrayRows(ArrayRows),
      .WindowRows(WindowRows), .DivideLanes(DivideLanes), .MaxKeys(MaxKeys)
  ) u_core (.*);

  // ---- Handshakes ----

  localparam int KeyBits = $clog2(M);
  localparam int SlotBits = $clog2(WindowRows) + N / 2 * (1 + KeyBits);
  localparam int BlockBits = CountBits + 2 + $clog2(MaxKeys / M) + ArrayRows * SlotBits
      + WindowRows * (2 + $clog2(ArrayRows));

  dynax_stream_check #($bits(head_t)) u_head (clk_i, rst_ni, head_valid_i, head_ready_o, head_i);
  dynax_stream_check #(RowWidth) u_q (clk_i, rst_ni, q_valid_i, q_ready_o, q_i);
  dynax_stream_check #(RowWidth) u_k (clk_i, rst_ni, k_valid_i, k_ready_o, k_i);
  dynax_stream_check #(RowWidth) u_v (clk_i, rst_ni, v_valid_i, v_ready_o, v_i);
  dynax_stream_check #(RowWidth) u_out (clk_i, rst_ni, out_valid_o, out_ready_i, out_o);
  dynax_stream_check #(BlockBits) u_planned (
      clk_i, u_core.running, u_core.planned_valid, u_core.planned_ready, u_core.planned
  );
  dynax_stream_check #(BlockBits) u_block (
      clk_i, u_core.running, u_core.block_valid, u_core.block_ready, u_core.block
  );
  dynax_stream_check #(RowWidth) u_quotient (
      clk_i, u_core.running, u_core.quotient_valid, u_core.quotient_ready, u_core.quotient
  );

  quiet_between_heads :
  assert property (@(posedge clk_i)
      head_ready_o |-> !(q_ready_o || k_ready_o || v_ready_o || out_valid_o));

  // ---- Probes ----

  task automatic report_band();
    for (int i = 0; i < PredictRows * M; i++) begin
      if (u_core.band_kept[i]) begin
        bench_kept(int'(u_core.selected_rows) + i / M, int'(u_core.kept_group) * M + i % M);
      end
    end
  endtask

  task automatic report_block();
    logic [$clog2(WindowRows)-1:0] row;
    logic [N/2-1:0] used;
    logic [N/2-1:0][KeyBits-1:0] keys;
    for (int slot = 0; slot < ArrayRows; slot++) begin
      {row, used, keys} = u_core.block.slots[slot*SlotBits+:SlotBits];
      for (int c = 0; c < N / 2; c++) begin
        if (used[c]) begin
          bench_placed(slot, c, int'(u_core.block.window) * WindowRows + int'(row),
                       int'(u_core.block.strip) * M + int'(keys[c]));
        end
      end
    end
  endtask

  always @(posedge clk_i) begin
    if (u_core.running) begin
      if (u_core.kept_valid) report_band();
      if (u_core.block_ready) report_block();
      if (u_core.u_predictor.u_control.predicted) bench_ended("predict", 0);
      if (u_core.selected) bench_ended("select", 0);
      if (u_core.u_scheduler.window_done) bench_ended("schedule", 0);
      for (int a = 0; a < Arrays; a++) if (u_core.ending[a]) bench_ended("execute", a);
      if (u_core.finishing) bench_ended("divide", 0);
    end
  end
endmodule
