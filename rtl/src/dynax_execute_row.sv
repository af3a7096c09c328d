// One slot of a block: a query, broadcast to Columns PEs. The row's adder tree gives the partial
// denominator, and then a partial numerator a cycle, each in the cycle after its phase.
module dynax_execute_row
  import dynax_pkg::*;
#(
    parameter  int Columns     = 2,
    parameter  int M           = 8,
    parameter  int HeadSize    = 8,
    parameter  int WindowRows  = 8,
    localparam int SlotBits    = $clog2(WindowRows) + Columns * (1 + $clog2(M)),
    localparam int PartialBits = WeightBits + DataBits + $clog2(Columns)
) (
    input  logic                                clk_i,
    input  logic [ShiftBits-1:0]                score_shift_i,
    input  logic                                start_i,    // takes slot_i
    input  logic                                scoring_i,
    input  logic                                weighing_i,
    input  logic [SlotBits-1:0]                 slot_i,
    input  logic [WindowRows-1:0][DataBits-1:0] queries_i,  // a column of the window
    input  logic [M*DataBits-1:0]               strip_i,
    output logic [ExponentBits-1:0]             exponent_o,
    output logic [PartialBits-1:0]              partial_o
);
  logic [$clog2(WindowRows)-1:0] row_q;
  logic [Columns-1:0] used_q;
  logic [Columns-1:0][$clog2(M)-1:0] keys_q;
  logic [DataBits-1:0] query;
  logic [Columns-1:0][ExponentBits-1:0] exponents, highest;
  logic [Columns-1:0][2*DataBits-1:0] terms;
  logic signed [PartialBits-1:0] sum;

  assign query = queries_i[row_q];

  for (genvar c = 0; c < Columns; c++) begin : g_pe
    dynax_execute_pe #(.M(M), .ScoreBits(2 * DataBits + $clog2(HeadSize))) u_pe (
        .clk_i, .score_shift_i, .start_i, .scoring_i, .weighing_i,
        .used_i(used_q[c]), .key_i(keys_q[c]), .query_i(query), .strip_i,
        .exponent_o(exponents[c]), .row_exponent_i(highest[0]), .term_o(terms[c])
    );
  end

  always_comb begin
    highest = exponents;
    for (int half = Columns / 2; half > 0; half /= 2) begin
      for (int c = 0; c < half; c++) begin
        if ($signed(highest[c+half]) > $signed(highest[c])) highest[c] = highest[c+half];
      end
    end
  end

  always_comb begin
    sum = '0;
    for (int c = 0; c < Columns; c++) sum += PartialBits'($signed(terms[c]));
  end

  always_ff @(posedge clk_i) begin
    if (start_i) {row_q, used_q, keys_q} <= slot_i;
    if (weighing_i) exponent_o <= highest[0];
    partial_o <= sum;
  end
endmodule
