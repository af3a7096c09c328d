// Scales a score to octaves by a shift, and splits it into an exponent and a fraction.
module dynax_octaves
  import dynax_pkg::*;
#(
    parameter int ScoreBits = 32,
    parameter int ShiftBits = 5
) (
    input  logic signed [ScoreBits-1:0] score_i,
    input  logic [ShiftBits-1:0]        shift_i,
    output exponent_t                   exponent_o,
    output logic [FractionBits-1:0]     fraction_o
);
  logic signed [ScoreBits-1:0] shifted;
  logic [OctaveBits-1:0] octaves;

  assign shifted = score_i >>> shift_i;

  dynax_saturate #(.InBits(ScoreBits), .OutBits(OctaveBits)) u_saturate (
      .value_i(shifted), .value_o(octaves)
  );

  assign {exponent_o, fraction_o} = {!octaves[OctaveBits-1], octaves[OctaveBits-2:0]};
endmodule
