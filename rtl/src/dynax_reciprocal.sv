// Normalises a denominator of bit length n, then finds 2^31 / ((2 x denominator) >> (n - 15)) by
// long division, a bit a stage. The result, 0 for a zero denominator, takes 18 enabled cycles.
module dynax_reciprocal
  import dynax_pkg::*;
#(
    parameter int Bits = 20
) (
    input  logic                 clk_i,
    input  logic                 enable_i,
    input  logic [Bits-1:0]      denominator_i,  // 0, or at least 2^14
    output logic [ShiftBits-1:0] length_o,
    output logic [DataBits:0]    reciprocal_o
);
  localparam int Steps = DataBits + 1;

  logic [ShiftBits-1:0] length;
  logic [Steps:0][ShiftBits-1:0] length_q;
  logic [DataBits-1:0] divisor;
  logic [Steps-1:0][DataBits-1:0] divisor_q;
  logic [Steps-1:0][Steps-1:0] dividend, quotient, remainder_d, quotient_d, quotient_q;
  logic [Steps-2:0][Steps-1:0] dividend_q;

  always_comb begin
    length = ShiftBits'(WeightBits);
    for (int i = WeightBits; i < Bits; i++) if (denominator_i[i]) length = ShiftBits'(i + 1);
  end

  assign divisor  = DataBits'({denominator_i, 1'b0} >> (length - ShiftBits'(WeightBits)));
  assign dividend = {dividend_q, Steps'(1) << (DataBits - 1)};
  assign quotient = {quotient_q[Steps-2:0], Steps'(0)};

  always_comb begin
    for (int i = 0; i < Steps; i++) begin
      remainder_d[i] = dividend[i];
      quotient_d[i]  = quotient[i] << 1;
      // A normalised divisor has its top bit set, unless it is zero.
      if (divisor_q[i][DataBits-1] && dividend[i] >= Steps'(divisor_q[i])) begin
        remainder_d[i]   = dividend[i] - Steps'(divisor_q[i]);
        quotient_d[i][0] = 1'b1;
      end
      remainder_d[i] = remainder_d[i] << 1;
    end
  end

  always_ff @(posedge clk_i) begin
    if (enable_i) begin
      length_q   <= {length_q[Steps-1:0], length};
      divisor_q  <= {divisor_q[Steps-2:0], divisor};
      dividend_q <= remainder_d[Steps-2:0];
      quotient_q <= quotient_d;
    end
  end

  assign length_o = length_q[Steps];
  assign reciprocal_o = quotient_q[Steps-1];
endmodule
