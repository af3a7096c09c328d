// Rounds a word from memory to its top Bits bits, with halves going up, and saturates.
module dynax_round
  import dynax_pkg::*;
#(
    parameter int Bits = 4
) (
    input  logic [WordBits-1:0] word_i,
    output logic [Bits-1:0]     rounded_o
);
  logic [Bits-1:0] top;
  logic unused;

  assign top = word_i[WordBits-1-:Bits];
  assign unused = ^word_i[WordBits-Bits-2:0];
  assign rounded_o = top + Bits'(word_i[WordBits-1-Bits] && top != {1'b0, {(Bits - 1) {1'b1}}});
endmodule
