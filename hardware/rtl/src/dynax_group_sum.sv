// Sums the exponentials of one row's estimates over each group. A group's sum leaves 3 cycles after
// its last estimate came in.
module dynax_group_sum
  import dynax_pkg::*;
#(
    parameter int EstimateBits = 10,
    parameter int GroupBits    = 18
) (
    input  logic                              clk_i,
    input  logic                              rst_ni,
    input  logic [15:0]                       factor_i,
    input  logic [5:0]                        shift_i,
    input  logic                              visible_i,
    input  logic                              last_i,  // of its group, visible or not
    input  logic [EstimateBits-1:0]           estimate_i,
    output logic [ExponentBits+GroupBits-1:0] sum_o    // {exponent, value}; else zero
);
  localparam int ScoreBits = EstimateBits + 16;

  logic [1:0] visible_q;
  logic [2:0] last_q;
  logic signed [ScoreBits-1:0] score_q;
  exponent_t term_exponent_d, term_exponent_q, exponent_d, exponent_q;
  logic [FractionBits-1:0] fraction;
  logic [TermBits-1:0] term_d, term_q;
  logic [GroupBits-1:0] value_d, value_q;
  logic started_q;

  dynax_octaves #(.ScoreBits(ScoreBits), .ShiftBits(6)) u_octaves (
      .score_i(score_q), .shift_i, .exponent_o(term_exponent_d), .fraction_o(fraction)
  );

  dynax_power #(.Bits(TermBits)) u_power (.fraction_i(fraction), .value_o(term_d));

  dynax_add #(.Bits(GroupBits)) u_add (
      .a_exponent_i(started_q && !last_q[2] ? exponent_q : '0),
      .a_value_i(started_q && !last_q[2] ? value_q : '0),
      .b_exponent_i(term_exponent_q), .b_value_i(GroupBits'(term_q)),
      .exponent_o(exponent_d), .value_o(value_d)
  );

  always_ff @(posedge clk_i) begin
    visible_q <= rst_ni ? {visible_q[0], visible_i} : '0;
    last_q <= rst_ni ? {last_q[1:0], last_i} : '0;
    started_q <= rst_ni && (visible_q[1] || started_q && !last_q[2]);
    if (visible_i) score_q <= $signed(estimate_i) * $signed({1'b0, factor_i});
    if (visible_q[0]) {term_exponent_q, term_q} <= {term_exponent_d, term_d};
    if (visible_q[1]) {exponent_q, value_q} <= {exponent_d, value_d};
  end

  assign sum_o = last_q[2] && started_q ? {exponent_q, value_q} : '0;
endmodule
