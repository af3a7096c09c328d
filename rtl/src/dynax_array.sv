// An execution array. A block takes 2d + 2 cycles: load, d for the scores, the exponent, and d for
// the values. Its partial sums reach the merge one cycle behind.
module dynax_array
  import dynax_pkg::*;
#(
    parameter  int Rows       = 4,
    parameter  int Columns    = 2,
    parameter  int M          = 8,
    parameter  int HeadSize   = 8,
    parameter  int WindowRows = 8,
    localparam int ColumnBits = $clog2(HeadSize),
    localparam int SlotBits   = $clog2(WindowRows) + Columns * (1 + $clog2(M)),
    // {exponent, value}
    localparam int ResultBits = ExponentBits + WeightBits + DataBits + $clog2(Columns)
) (
    input  logic                            clk_i,
    input  logic                            rst_ni,
    input  logic [ColumnBits-1:0]           last_column_i,
    input  logic [ShiftBits-1:0]            score_shift_i,
    output logic                            idle_o,
    input  logic                            start_i,
    input  logic [Rows-1:0][SlotBits-1:0]   slots_i,
    output logic                            weighing_o,      // values are wanted next
    output logic                            ending_o,        // the block's last cycle
    output logic [ColumnBits-1:0]           column_o,
    input  logic [WindowRows*DataBits-1:0]  queries_i,
    input  logic [M*DataBits-1:0]           strip_i,
    output logic                            denominators_o,  // what results_o holds
    output logic                            numerators_o,
    output logic [ColumnBits-1:0]           result_column_o,
    output logic [Rows-1:0][ResultBits-1:0] results_o
);
  logic scoring_q, summing_q, last;

  assign idle_o = !(scoring_q || weighing_o || summing_q);
  assign last = column_o == last_column_i;
  assign ending_o = summing_q && last;

  always_ff @(posedge clk_i) begin
    scoring_q <= start_i || scoring_q && !last;
    weighing_o <= scoring_q && last;
    summing_q <= weighing_o || summing_q && !last;
    column_o <= (scoring_q || summing_q) && !last ? column_o + 1'b1 : '0;
    denominators_o <= weighing_o;
    numerators_o <= summing_q;
    result_column_o <= column_o;
    if (!rst_ni) {scoring_q, weighing_o, summing_q, denominators_o, numerators_o} <= '0;
  end

  for (genvar r = 0; r < Rows; r++) begin : g_row
    logic [ExponentBits-1:0] exponent;
    logic [ResultBits-ExponentBits-1:0] partial;

    dynax_execute_row #(
        .Columns(Columns), .M(M), .HeadSize(HeadSize), .WindowRows(WindowRows)
    ) u_row (
        .clk_i, .score_shift_i, .start_i, .scoring_i(scoring_q), .weighing_i(weighing_o),
        .slot_i(slots_i[r]), .queries_i, .strip_i, .exponent_o(exponent), .partial_o(partial)
    );

    assign results_o[r] = {exponent, partial};
  end

`ifndef SYNTHESIS
  starts_when_idle :
  assert property (@(posedge clk_i) rst_ni && start_i |-> idle_o);
`endif
endmodule
