// The shift that takes a value from its own exponent up to a target. No value outlasts 63.
module dynax_distance
  import dynax_pkg::*;
(
    input  logic [ExponentBits-1:0] own_i,
    input  logic [ExponentBits-1:0] target_i,
    output logic [ShiftBits-1:0]    shift_o
);
  logic [ExponentBits-1:0] gap;

  assign gap = target_i - own_i;
  assign shift_o = gap[ExponentBits-1:ShiftBits] != '0 ? '1 : gap[ShiftBits-1:0];
endmodule
