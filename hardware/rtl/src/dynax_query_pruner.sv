// Of a run of Pruning query elements, keeps the one of largest magnitude, the first on a tie, and
// rounds it to the prediction array's precision. The result is one cycle behind.
module dynax_query_pruner
  import dynax_pkg::*;
#(
    parameter  int Bits       = 4,
    parameter  int Pruning    = 2,
    localparam int FactorBits = Bits + 9
) (
    input  logic                             clk_i,
    input  logic                             valid_i,
    input  logic [FactorBits-1:0]            factor_i,
    input  logic [Pruning-1:0][WordBits-1:0] run_i,
    output logic [Bits-1:0]                  kept_o,
    output logic [$clog2(Pruning)-1:0]       tag_o    // the kept element's position
);
  localparam int ProductBits = WordBits + FactorBits + 1;
  localparam logic signed [ProductBits-1:0] Half = ProductBits'(1) << (FactorFraction - 1);

  logic [Pruning-1:0][WordBits-1:0] magnitudes;
  logic [Pruning-1:0][$clog2(Pruning)-1:0] tags;
  logic signed [WordBits-1:0] best_q;
  logic signed [ProductBits-1:0] product;

  // A tournament between neighbours, which leaves the winner in place 0.
  always_comb begin
    for (int i = 0; i < Pruning; i++) begin
      magnitudes[i] = run_i[i][WordBits-1] ? -run_i[i] : run_i[i];
      tags[i] = $clog2(Pruning)'(i);
    end
    for (int step = 1; step < Pruning; step *= 2) begin
      for (int i = 0; i < Pruning; i += 2 * step) begin
        if (magnitudes[i+step] > magnitudes[i]) begin
          {magnitudes[i], tags[i]} = {magnitudes[i+step], tags[i+step]};
        end
      end
    end
  end

  always_ff @(posedge clk_i) if (valid_i) {best_q, tag_o} <= {run_i[tags[0]], tags[0]};

  assign product = best_q * $signed({1'b0, factor_i}) + Half;

  dynax_saturate #(.InBits(ProductBits - FactorFraction), .OutBits(Bits)) u_saturate (
      .value_i((ProductBits - FactorFraction)'(product >>> FactorFraction)), .value_o(kept_o)
  );
endmodule
