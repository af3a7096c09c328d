// Sums the exponentials of one row's estimates over each group, and the groups over the row. A
// group's sum leaves 3 cycles after its last estimate came in, and is in the total a cycle later.
module dynax_sums
  import dynax_pkg::*;
#(
    parameter int EstimateBits = 10,
    parameter int GroupBits    = 18,
    parameter int TotalBits    = 21
) (
    input  logic                    clk_i,
    input  logic                    rst_ni,
    input  logic [DataBits-1:0]     factor_i,
    input  logic [ShiftBits-1:0]    shift_i,
    input  logic                    clear_i,  // starts a new row
    input  logic                    valid_i,
    input  logic                    last_i,   // of its group; only with valid_i
    input  logic [EstimateBits-1:0] estimate_i,
    output logic                    group_valid_o,
    output logic [ExponentBits-1:0] group_exponent_o,
    output logic [GroupBits-1:0]    group_value_o,
    output logic [ExponentBits-1:0] total_exponent_o,
    output logic [TotalBits-1:0]    total_value_o
);
  localparam int ScoreBits = EstimateBits + DataBits;

  logic [1:0] valid_q, last_q;
  logic signed [ScoreBits-1:0] score_q;
  logic [ExponentBits-1:0] term_exponent_d, term_exponent_q, group_exponent_d, total_exponent_d;
  logic [WeightBits-1:0] term_value_d, term_value_q;
  logic [GroupBits-1:0] group_value_d;
  logic [TotalBits-1:0] total_value_d;
  logic group_empty_q;

  dynax_exponent #(.ScoreBits(ScoreBits)) u_exponent (
      .score_i(score_q),
      .shift_i,
      .exponent_o(term_exponent_d),
      .value_o(term_value_d)
  );

  dynax_add #(.Bits(GroupBits)) u_group (
      .a_exponent_i(group_empty_q ? LowestExponent : group_exponent_o),
      .a_value_i(group_empty_q ? GroupBits'(0) : group_value_o),
      .b_exponent_i(term_exponent_q),
      .b_value_i(GroupBits'(term_value_q)),
      .exponent_o(group_exponent_d),
      .value_o(group_value_d)
  );

  dynax_add #(.Bits(TotalBits)) u_total (
      .a_exponent_i(total_exponent_o),
      .a_value_i(total_value_o),
      .b_exponent_i(group_exponent_o),
      .b_value_i(TotalBits'(group_value_o)),
      .exponent_o(total_exponent_d),
      .value_o(total_value_d)
  );

  always_ff @(posedge clk_i) begin
    valid_q <= rst_ni ? {valid_q[0], valid_i} : '0;
    {group_valid_o, last_q} <= rst_ni ? {last_q, last_i} : '0;
    score_q <= $signed(estimate_i) * $signed({1'b0, factor_i});
    term_exponent_q <= term_exponent_d;
    term_value_q <= term_value_d;
    if (valid_q[1]) begin
      group_exponent_o <= group_exponent_d;
      group_value_o <= group_value_d;
      group_empty_q <= last_q[1];
    end
    if (clear_i) begin
      group_empty_q <= 1'b1;
      total_exponent_o <= LowestExponent;
      total_value_o <= '0;
    end else if (group_valid_o) begin
      total_exponent_o <= total_exponent_d;
      total_value_o <= total_value_d;
    end
  end
endmodule
