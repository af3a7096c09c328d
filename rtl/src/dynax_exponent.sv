// The exponent unit: 2^((score >> shift) / 256) x 2^14, as value x 2^exponent.
module dynax_exponent
  import dynax_pkg::*;
#(
    parameter int ScoreBits = 32
) (
    input  logic signed [ScoreBits-1:0] score_i,
    input  logic [ShiftBits-1:0]        shift_i,
    output logic [ExponentBits-1:0]     exponent_o,
    output logic [WeightBits-1:0]       value_o
);
  localparam int FractionBits = 8;
  localparam int Entries = 1 << FractionBits;

  // A cubic through 2^x on [0, 1), evaluated at elaboration.
  function automatic logic [Entries-1:0][WeightBits-1:0] powers();
    int linear;
    for (int f = 0; f < Entries; f++) begin
      linear = 11389 + ((3729 + (1263 * f >> FractionBits)) * f >> FractionBits);
      powers[f] = WeightBits'(16384 + (linear * f >> FractionBits));
    end
  endfunction

  localparam logic [Entries-1:0][WeightBits-1:0] Powers = powers();

  logic signed [ScoreBits-1:0] octaves;
  logic [FractionBits-1:0] fraction;

  assign octaves = score_i >>> shift_i;

  dynax_saturate #(.InBits(ScoreBits), .OutBits(ExponentBits + FractionBits)) u_saturate (
      .value_i(octaves),
      .value_o({exponent_o, fraction})
  );

  assign value_o = Powers[fraction];
endmodule
