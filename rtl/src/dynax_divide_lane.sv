// One output element: shifts a numerator to its denominator's scale, and in the next enabled cycle
// multiplies it by the reciprocal and rounds.
module dynax_divide_lane
  import dynax_pkg::*;
#(
    parameter int SumBits = 36
) (
    input  logic                      clk_i,
    input  logic                      enable_i,
    input  logic signed [SumBits-1:0] numerator_i,
    input  logic [ShiftBits-1:0]      shift_i,
    input  logic [DataBits:0]         reciprocal_i,  // a cycle after the numerator
    output logic [DataBits-1:0]       element_o
);
  // An average of 16-bit values, with two fraction bits and a bit to spare for truncation.
  localparam int ScaledBits = DataBits + 3;
  localparam int FractionBits = DataBits + 1;
  localparam int ProductBits = ScaledBits + FractionBits;
  localparam logic signed [ProductBits-1:0] Half = ProductBits'(1) << (FractionBits - 1);

  logic signed [ScaledBits-1:0] scaled_q;
  logic signed [ProductBits-1:0] product;

  always_ff @(posedge clk_i) if (enable_i) scaled_q <= ScaledBits'(numerator_i >>> shift_i);

  assign product = scaled_q * $signed({1'b0, reciprocal_i}) + Half;

  dynax_saturate #(.InBits(ScaledBits), .OutBits(DataBits)) u_saturate (
      .value_i(ScaledBits'(product >>> FractionBits)),
      .value_o(element_o)
  );
endmodule
