// Adds two numbers of the form value x 2^exponent, at the higher exponent. Nothing is normalised.
module dynax_add
  import dynax_pkg::*;
#(
    parameter int Bits = 16
) (
    input  exponent_t       a_exponent_i,
    input  logic [Bits-1:0] a_value_i,
    input  exponent_t       b_exponent_i,
    input  logic [Bits-1:0] b_value_i,
    output exponent_t       exponent_o,
    output logic [Bits-1:0] value_o
);
  logic a_leads;
  shift_t shift;

  assign a_leads = a_exponent_i > b_exponent_i;
  assign shift = a_leads ? distance(b_exponent_i, a_exponent_i)
                         : distance(a_exponent_i, b_exponent_i);
  assign exponent_o = a_leads ? a_exponent_i : b_exponent_i;
  assign value_o = (a_leads ? a_value_i : b_value_i) + ((a_leads ? b_value_i : a_value_i) >> shift);
endmodule
