// Clamps a signed value to fewer bits.
module dynax_saturate #(
    parameter int InBits  = 8,
    parameter int OutBits = 4
) (
    input  logic [InBits-1:0]  value_i,
    output logic [OutBits-1:0] value_o
);
  logic negative, fits;

  assign negative = value_i[InBits-1];
  assign fits = value_i[InBits-1:OutBits-1] == {(InBits - OutBits + 1) {negative}};
  assign value_o = fits ? value_i[OutBits-1:0] : {negative, {(OutBits - 1) {!negative}}};
endmodule
