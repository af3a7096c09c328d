// Divides one row's numerators by its denominator, which comes first. With n the denominator's bit
// length, the reciprocal is 2^25 / (denominator >> (n - 13)), found a bit a cycle by long division.
// Each numerator is then shifted right by n - 15, multiplied by it and rounded.
module dynax_divide_lane
  import dynax_pkg::*;
#(
    parameter int SumBits = 31
) (
    input  logic                clk_i,
    input  logic                take_i,       // sum_i: a denominator, which is 0 or at least 2^15,
    input  logic [SumBits-1:0]  sum_i,        // or a numerator
    input  logic                normalise_i,  // the cycle after a denominator
    input  logic                iterate_i,    // the 14 cycles after that
    input  logic                shift_i,      // the cycle after a numerator
    input  logic                multiply_i,   // the cycle after that
    output logic [WordBits-1:0] element_o
);
  localparam int ScaledBits = 18;
  localparam int ProductBits = ScaledBits + 14;

  logic signed [SumBits-1:0] sum_q;
  shift_t excess_d, excess_q;  // n - 15
  logic [12:0] divisor_q;
  logic [13:0] remainder_q, reciprocal_q;
  logic fits;
  logic signed [ScaledBits-1:0] scaled_q;
  logic signed [ProductBits-1:0] product;
  logic [WordBits-1:0] element;

  always_comb begin
    excess_d = '0;
    for (int i = 15; i < SumBits; i++) if (sum_q[i]) excess_d = shift_t'(i - 14);
  end

  assign fits = remainder_q >= 14'(divisor_q);
  assign product = scaled_q * $signed({1'b0, reciprocal_q}) + (1 << 12);

  dynax_saturate #(.InBits(ProductBits - 13), .OutBits(WordBits)) u_saturate (
      .value_i((ProductBits - 13)'(product >>> 13)), .value_o(element)
  );

  always_ff @(posedge clk_i) begin
    if (take_i) sum_q <= sum_i;
    if (normalise_i) {excess_q, divisor_q} <= {excess_d, 13'(sum_q >> 2 >> excess_d)};
    if (normalise_i || iterate_i) begin
      remainder_q  <= normalise_i ? 14'd4096 : (fits ? remainder_q - 14'(divisor_q) : remainder_q) << 1;
      reciprocal_q <= {reciprocal_q[12:0], fits};
    end
    if (shift_i) scaled_q <= ScaledBits'(sum_q >>> excess_q);
    if (multiply_i) element_o <= element;
  end
endmodule
