// Rounds a 16-bit element to the prediction array's precision.
module dynax_narrow
  import dynax_pkg::*;
#(
    parameter int Bits = 4
) (
    input  logic [DataBits-1:0]   element_i,
    input  logic [FactorBits-1:0] factor_i,
    output logic [Bits-1:0]       narrow_o
);
  localparam int ProductBits = DataBits + FactorBits + 1;
  localparam int WholeBits = ProductBits - FactorFraction;
  localparam logic signed [ProductBits-1:0] Half = ProductBits'(1) << (FactorFraction - 1);

  logic signed [ProductBits-1:0] product;

  assign product = $signed(element_i) * $signed({1'b0, factor_i}) + Half;

  dynax_saturate #(.InBits(WholeBits), .OutBits(Bits)) u_saturate (
      .value_i(WholeBits'(product >>> FactorFraction)),
      .value_o(narrow_o)
  );
endmodule
