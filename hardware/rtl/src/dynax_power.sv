// 2^(fraction / 128) x 2^(Bits - 1), from a table.
module dynax_power
  import dynax_pkg::*;
#(
    parameter int Bits = 15  // at most 15
) (
    input  logic [FractionBits-1:0] fraction_i,
    output logic [Bits-1:0]         value_o
);
  localparam int Entries = 1 << FractionBits;

  // A cubic through 2^x on [0, 1), evaluated at elaboration.
  function automatic logic [Entries-1:0][Bits-1:0] powers();
    int linear, value;
    for (int f = 0; f < Entries; f++) begin
      linear = 11389 + ((3729 + (1263 * f >> FractionBits)) * f >> FractionBits);
      value = 16384 + (linear * f >> FractionBits);
      powers[f] = Bits'((2 * value + (1 << (15 - Bits))) >> (16 - Bits));
    end
  endfunction

  localparam logic [Entries-1:0][Bits-1:0] Powers = powers();

  assign value_o = Powers[fraction_i];
endmodule
