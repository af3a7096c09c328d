// The core as bench.cpp drives it. This checks the rules of its ports, and reports what does not
// show there: the schedule, and when each unit starts or ends a piece of work.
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
    parameter  int DivideLanes    = 32,
    parameter  int BufferKeys     = 1024,
    localparam int RowWidth       = PredictColumns * QueryPruning * WordBits
) (
    input  logic                 clk_i,
    input  logic                 rst_ni,
    input  count_t               rows_i, keys_i, head_size_i, key_heads_i, group_i,
    input  logic                 causal_i,
    input  logic [ShareBits-1:0] high_share_i, low_share_i,
    output logic                 done_o,
    output logic                 wanted_o,
    output logic [1:0]           tensor_o,
    output logic [31:0]          first_o,
    output count_t               count_o,
    input  logic                 valid_i,
    input  logic [RowWidth-1:0]  row_i,
    output logic                 out_valid_o,
    input  logic                 out_ready_i,
    output logic [RowWidth-1:0]  out_o,
    output int                   buffer_keys_o
);
  import "DPI-C" function void bench_placed(input int slot, input int column, input int row,
                                            input int key);
  import "DPI-C" function void bench_event(input string unit);

  localparam int KeyBits = $clog2(M);

  // The inputs pass through registers that the bench loads on the falling edge. Otherwise the
  // simulation would evaluate everything that they reach three times in each cycle.
  command_t command_i;
  logic reset_n, valid, out_ready, round_o, block_o, unused;
  logic [RowWidth-1:0] row;
  logic [$clog2(N):0] kept_o;

  always_ff @(negedge clk_i) begin
    command_i <= {rows_i, keys_i, head_size_i, key_heads_i, group_i, causal_i, high_share_i,
                  low_share_i};
    {reset_n, valid, row, out_ready} <= {rst_ni, valid_i, row_i, out_ready_i};
  end

  assign buffer_keys_o = BufferKeys;
  assign unused = ^{kept_o, block_o};

  dynax_core #(
      .PredictRows(PredictRows), .PredictColumns(PredictColumns), .PredictBits(PredictBits),
      .QueryPruning(QueryPruning), .N(N), .M(M), .Arrays(Arrays), .ArrayRows(ArrayRows),
      .WindowRows(WindowRows), .DivideLanes(DivideLanes), .BufferKeys(BufferKeys)
  ) u_core (
      .*, .rst_ni(reset_n), .valid_i(valid), .row_i(row), .out_ready_i(out_ready),
      .request_o({tensor_o, first_o, count_o})
  );

  rows_are_wanted :
  assert property (@(posedge clk_i) reset_n && valid |-> wanted_o);

  output_stands :
  assert property (@(posedge clk_i) disable iff (!reset_n)
      out_valid_o && !out_ready |=> out_valid_o && $stable(out_o));

  // Rows are counted in the window, and keys in the page.
  task automatic report_slot(input int slot, input logic [$bits(u_core.slots)/2-1:0] bits);
    logic [$clog2(WindowRows)-1:0] query;
    logic [N/2-1:0] used;
    logic [N/2-1:0][KeyBits-1:0] keys;
    {query, used, keys} = bits;
    for (int c = 0; c < N / 2; c++) begin
      if (used[c]) begin
        bench_placed(slot, c, int'(query), int'(u_core.u_scheduler.pair.strip) * M + int'(keys[c]));
      end
    end
  endtask

  always @(posedge clk_i) begin
    if (reset_n) begin
      if (u_core.u_scheduler.takes_one) begin
        report_slot(int'(u_core.u_scheduler.fill_q), u_core.u_scheduler.first_slot);
      end
      if (u_core.u_scheduler.takes_two) begin
        report_slot(int'(u_core.u_scheduler.fill_q) + 1, u_core.u_scheduler.second_slot);
      end
      if (u_core.streamed) bench_event("predict");
      if (u_core.predicted) bench_event("select");
      if (u_core.scheduled) bench_event("schedule");
      if (round_o) bench_event("execute");
      if (u_core.u_divider.done && u_core.u_divider.last_in_window) bench_event("divide");
    end
  end
endmodule
