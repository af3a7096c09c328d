// Adds two numbers of the form value x 2^exponent, at the higher exponent. Nothing is normalised.
module dynax_add
  import dynax_pkg::*;
#(
    parameter int Bits   = 16,
    parameter bit Signed = 1'b0
) (
    input  logic [ExponentBits-1:0] a_exponent_i,
    input  logic [Bits-1:0]         a_value_i,
    input  logic [ExponentBits-1:0] b_exponent_i,
    input  logic [Bits-1:0]         b_value_i,
    output logic [ExponentBits-1:0] exponent_o,
    output logic [Bits-1:0]         value_o
);
  logic a_leads;
  logic [Bits-1:0] kept, trailing;
  logic signed [Bits:0] extended;
  logic [ShiftBits-1:0] a_shift, b_shift;

  dynax_distance u_a (.own_i(a_exponent_i), .target_i(b_exponent_i), .shift_o(a_shift));
  dynax_distance u_b (.own_i(b_exponent_i), .target_i(a_exponent_i), .shift_o(b_shift));

  assign a_leads = $signed(a_exponent_i) > $signed(b_exponent_i);
  assign exponent_o = a_leads ? a_exponent_i : b_exponent_i;
  assign kept = a_leads ? a_value_i : b_value_i;
  assign trailing = a_leads ? b_value_i : a_value_i;
  assign extended = {Signed && trailing[Bits-1], trailing};
  assign value_o = kept + Bits'(extended >>> (a_leads ? b_shift : a_shift));
endmodule
