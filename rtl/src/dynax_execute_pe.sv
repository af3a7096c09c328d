// One score of a block. Its one multiplier builds the score from the query and its key, and then
// weights its value. A PE without a key multiplies by zero.
module dynax_execute_pe
  import dynax_pkg::*;
#(
    parameter int M         = 8,
    parameter int ScoreBits = 35
) (
    input  logic                       clk_i,
    input  logic [ShiftBits-1:0]       score_shift_i,
    input  logic                       start_i,
    input  logic                       scoring_i,
    input  logic                       weighing_i,      // the cycle between scores and values
    input  logic                       used_i,
    input  logic [$clog2(M)-1:0]       key_i,
    input  logic [DataBits-1:0]        query_i,
    input  logic [M-1:0][DataBits-1:0] strip_i,         // a column of its keys, or of its values
    output logic [ExponentBits-1:0]    exponent_o,
    input  logic [ExponentBits-1:0]    row_exponent_i,  // the highest exponent_o of the row
    output logic [2*DataBits-1:0]      term_o           // the weight, then weight x value
);
  logic signed [DataBits-1:0] element, factor;
  logic signed [2*DataBits-1:0] product;
  logic signed [ScoreBits-1:0] score_q;
  logic [ExponentBits-1:0] exponent;
  logic [WeightBits-1:0] value, weight_d, weight_q;
  logic [ShiftBits-1:0] shift;

  assign element = used_i ? strip_i[key_i] : '0;
  assign factor  = scoring_i ? query_i : {1'b0, weight_q};
  assign product = element * factor;

  dynax_exponent #(.ScoreBits(ScoreBits)) u_exponent (
      .score_i(score_q), .shift_i(score_shift_i), .exponent_o(exponent), .value_o(value)
  );

  dynax_distance u_distance (.own_i(exponent), .target_i(row_exponent_i), .shift_o(shift));

  assign exponent_o = used_i ? exponent : LowestExponent;
  assign weight_d = used_i ? value >> shift : '0;
  assign term_o = weighing_i ? (2 * DataBits)'(weight_d) : product;

  always_ff @(posedge clk_i) begin
    if (start_i) score_q <= '0;
    else if (scoring_i) score_q <= score_q + ScoreBits'(product);
    if (weighing_i) weight_q <= weight_d;
  end
endmodule
