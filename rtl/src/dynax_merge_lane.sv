// Adds what one array has for one query, which is one slot or two in order, to the query's sums.
// The denominator comes first; the numerators that follow are shifted just as it was.
module dynax_merge_lane
  import dynax_pkg::*;
#(
    parameter int ArrayRows  = 4,
    parameter int ResultBits = 44,
    parameter int SumBits    = 36
) (
    input  logic                                        clk_i,
    input  logic                                        start_i,         // takes place_i
    input  logic [$clog2(ArrayRows)+1:0]                place_i,         // see dynax_scheduler
    input  logic [ArrayRows/2-1:0][1:0][ResultBits-1:0] results_i,
    input  logic                                        denominators_i,  // else numerators
    input  logic [ExponentBits-1:0]                     exponent_i,      // the query's sums so far
    input  logic [SumBits-DataBits-1:0]                 denominator_i,
    input  logic [SumBits-1:0]                          numerator_i,
    output logic                                        present_o,       // the block has the query
    output logic [ExponentBits-1:0]                     exponent_o,
    output logic [SumBits-1:0]                          sum_o
);
  localparam int SlotBits = $clog2(ArrayRows);
  localparam int PartialBits = ResultBits - ExponentBits;

  logic two_q, empty_q;
  logic [SlotBits-1:0] slot_q;
  logic [SlotBits-2:0] even_pair, odd_pair;
  logic [ResultBits-1:0] even, odd;
  logic [ExponentBits-1:0] old_exponent_q, first_exponent, second_exponent;
  logic [ExponentBits-1:0] once_exponent, twice_exponent;
  logic signed [PartialBits-1:0] first, second;
  logic [SumBits-1:0] old, once, twice;

  always_ff @(posedge clk_i) begin
    if (start_i) {two_q, present_o, slot_q} <= place_i;
    if (denominators_i) begin
      old_exponent_q <= exponent_i;
      empty_q <= denominator_i == '0;
    end
  end

  // Of two neighbouring slots one is even and one odd, which halves the crossbar.
  assign odd_pair = slot_q[SlotBits-1:1];
  assign even_pair = odd_pair + (SlotBits - 1)'(slot_q[0]);
  assign even = results_i[even_pair][0];
  assign odd = results_i[odd_pair][1];
  assign {first_exponent, first} = slot_q[0] ? odd : even;
  assign {second_exponent, second} = slot_q[0] ? even : odd;

  // Numerators are never cleared: beside an empty denominator they count as zero.
  assign old = denominators_i ? SumBits'(denominator_i) : empty_q ? '0 : numerator_i;

  dynax_add #(.Bits(SumBits), .Signed(1'b1)) u_first (
      .a_exponent_i(denominators_i ? exponent_i : old_exponent_q), .a_value_i(old),
      .b_exponent_i(first_exponent), .b_value_i(SumBits'(first)),
      .exponent_o(once_exponent), .value_o(once)
  );

  dynax_add #(.Bits(SumBits), .Signed(1'b1)) u_second (
      .a_exponent_i(once_exponent), .a_value_i(once),
      .b_exponent_i(second_exponent), .b_value_i(SumBits'(second)),
      .exponent_o(twice_exponent), .value_o(twice)
  );

  assign exponent_o = two_q ? twice_exponent : once_exponent;
  assign sum_o = two_q ? twice : once;
endmodule
