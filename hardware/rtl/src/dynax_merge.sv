// The accumulators of two windows, with a lane for each row. The divider reads one column of
// Lanes consecutive rows at a time.
module dynax_merge
  import dynax_pkg::*;
#(
    parameter  int Inputs      = 4,
    parameter  int HeadSize    = 8,
    parameter  int Lanes       = 4,
    parameter  int WindowRows  = 8,
    parameter  int PartialBits = 19,
    parameter  int SumBits     = 31,
    localparam int AddressBits = $clog2(HeadSize) + 1,
    localparam int Parts       = WindowRows / Lanes
) (
    input  logic                                               clk_i,
    input  lane_control_t                                      control_i,
    input  logic [AddressBits-1:0]                             read_address_i,
    input  logic [AddressBits-1:0]                             write_address_i,
    input  logic [Inputs-1:0][WindowRows-1:0][PartialBits-1:0] partials_i,
    output logic [WindowRows-1:0][ExponentBits-1:0]            exponents_o,
    input  logic [Parts-1:0]                                   divide_read_i,  // one bit at most
    input  logic                                               divide_bank_i,
    input  logic [AddressBits-1:0]                             divide_address_i,
    output logic [Lanes-1:0][SumBits-1:0]                      divide_sums_o   // a cycle later
);
  logic [SumBits-1:0] sums[WindowRows];

  for (genvar r = 0; r < WindowRows; r++) begin : g_row
    logic [Inputs-1:0][PartialBits-1:0] partials;

    always_comb for (int i = 0; i < Inputs; i++) partials[i] = partials_i[i][r];

    dynax_merge_lane #(
        .Inputs(Inputs), .HeadSize(HeadSize), .PartialBits(PartialBits), .SumBits(SumBits)
    ) u_lane (
        .clk_i, .control_i, .read_address_i, .write_address_i,
        .partials_i(partials), .exponent_o(exponents_o[r]),
        .divide_read_i(divide_read_i[r/Lanes]), .divide_bank_i, .divide_address_i,
        .divide_sum_o(sums[r])
    );
  end

  always_comb begin
    divide_sums_o = '0;
    for (int r = 0; r < WindowRows; r++) divide_sums_o[r%Lanes] |= sums[r];
  end
endmodule
