// One score of a block. Its one multiplier builds the score from the query and its key, and then
// weights its value. A PE without a key holds zero, and is not clocked.
module dynax_execute_pe
  import dynax_pkg::*;
#(
    parameter int M         = 8,
    parameter int ScoreBits = 27
) (
    input  logic                        clk_i,
    input  row_control_t                control_i,
    input  logic                        used_i,
    input  logic [$clog2(M)-1:0]        key_i,
    input  logic [M*DataBits-1:0]       strip_i,  // a column of its keys, or of its values
    input  data_t                       query_i,
    input  logic                        weigh_i,
    input  logic [WeightBits-1:0]       weight_i,
    output logic signed [ScoreBits-1:0] sum_o     // the score, and later weight x value
);
  data_t picked;
  logic signed [DataBits-1:0] element_q, factor;
  logic [WeightBits-1:0] weight_q;
  logic signed [ScoreBits-1:0] so_far;
  logic unused;

  dynax_pick #(.Width(DataBits), .Count(M)) u_pick (
      .words_i(strip_i), .index_i(key_i), .word_o(picked)
  );

  assign factor = control_i.scoring ? query_i : {1'b0, weight_q};
  assign so_far = control_i.accumulate ? sum_o : '0;
  assign unused = ^control_i;

  always_ff @(posedge clk_i) begin
    if (control_i.load || control_i.take && used_i) element_q <= control_i.load ? '0 : picked;
    if (weigh_i && used_i) weight_q <= weight_i;
    if (control_i.multiply && used_i || control_i.scoring && !control_i.accumulate) begin
      sum_o <= so_far + element_q * factor;
    end
  end
endmodule
