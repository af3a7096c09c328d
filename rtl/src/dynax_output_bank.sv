// The sums of the queries at one row of the two windows in execution: a register file with a port
// for each array, and one for the divider. No two arrays are ever at the same column, or both at
// their denominators, so sums are added in the order in which their blocks began.
module dynax_output_bank
  import dynax_pkg::*;
#(
    parameter  int Arrays     = 2,
    parameter  int ArrayRows  = 4,
    parameter  int HeadSize   = 8,
    parameter  int Lanes      = 4,
    parameter  int ResultBits = 44,
    parameter  int SumBits    = 36,
    localparam int ColumnBits = $clog2(HeadSize),
    localparam int PlaceBits  = 2 + $clog2(ArrayRows),
    localparam int TotalBits  = SumBits - DataBits
) (
    input  logic                                        clk_i,
    input  logic [OutputBanks-1:0]                      clear_i,
    // From the arrays.
    input  logic [Arrays-1:0]                           start_i,
    input  logic [PlaceBits-1:0]                        place_i,
    input  logic [Arrays-1:0]                           banks_i,
    input  logic [Arrays-1:0]                           denominators_i,
    input  logic [Arrays-1:0]                           numerators_i,
    input  logic [Arrays-1:0][ColumnBits-1:0]           columns_i,
    input  logic [Arrays-1:0][ArrayRows*ResultBits-1:0] results_i,
    // To the divider.
    input  logic                                        read_bank_i,
    input  logic [$clog2(HeadSize/Lanes)-1:0]           read_chunk_i,
    output logic [TotalBits-1:0]                        denominator_o,
    output logic [Lanes-1:0][SumBits-1:0]               numerators_o
);
  logic [SumBits-1:0] numerators[OutputBanks*HeadSize];
  logic [OutputBanks-1:0][ExponentBits-1:0] exponent_d, exponent_q;
  logic [OutputBanks-1:0][TotalBits-1:0] denominator_d, denominator_q;

  logic [Arrays-1:0] present;
  logic [Arrays-1:0][ExponentBits-1:0] exponents;
  logic [Arrays-1:0][SumBits-1:0] sums;

  for (genvar a = 0; a < Arrays; a++) begin : g_array
    dynax_merge_lane #(.ArrayRows(ArrayRows), .ResultBits(ResultBits), .SumBits(SumBits)) u_lane (
        .clk_i, .start_i(start_i[a]), .place_i,
        .results_i(results_i[a]), .denominators_i(denominators_i[a]),
        .exponent_i(banks_i[a] ? exponent_q[1] : exponent_q[0]),
        .denominator_i(banks_i[a] ? denominator_q[1] : denominator_q[0]),
        .numerator_i(numerators[{banks_i[a], columns_i[a]}]),
        .present_o(present[a]), .exponent_o(exponents[a]), .sum_o(sums[a])
    );
  end

  always_comb begin
    for (int bank = 0; bank < OutputBanks; bank++) begin
      exponent_d[bank] = clear_i[bank] ? LowestExponent : exponent_q[bank];
      denominator_d[bank] = clear_i[bank] ? '0 : denominator_q[bank];
      for (int a = 0; a < Arrays; a++) begin
        if (!clear_i[bank] && present[a] && denominators_i[a] && banks_i[a] == 1'(bank)) begin
          exponent_d[bank] = exponents[a];
          denominator_d[bank] = sums[a][TotalBits-1:0];
        end
      end
    end
  end

  always_ff @(posedge clk_i) begin
    exponent_q <= exponent_d;
    denominator_q <= denominator_d;
    for (int a = 0; a < Arrays; a++) begin
      if (present[a] && numerators_i[a]) numerators[{banks_i[a], columns_i[a]}] <= sums[a];
    end
  end

  assign denominator_o = read_bank_i ? denominator_q[1] : denominator_q[0];
  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    assign numerators_o[lane] = numerators[{read_bank_i, read_chunk_i, $clog2(Lanes)'(lane)}];
  end
endmodule
