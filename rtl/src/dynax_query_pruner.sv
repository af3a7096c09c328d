// Takes a query an element a cycle. Of each run of Pruning elements it keeps the one of largest
// magnitude, the first on a tie, and narrows it. The result is one cycle behind.
module dynax_query_pruner
  import dynax_pkg::*;
#(
    parameter int Bits    = 4,
    parameter int Pruning = 2
) (
    input  logic                       clk_i,
    input  logic [FactorBits-1:0]      factor_i,
    input  logic [DataBits-1:0]        element_i,
    input  logic [$clog2(Pruning)-1:0] position_i,  // in its run
    output logic [Bits-1:0]            kept_o,
    output logic [$clog2(Pruning)-1:0] tag_o        // the kept element's position
);
  logic [DataBits-1:0] best_q;

  function automatic logic [DataBits-1:0] magnitude(input logic [DataBits-1:0] value);
    magnitude = value[DataBits-1] ? -value : value;
  endfunction

  always_ff @(posedge clk_i) begin
    if (position_i == '0 || magnitude(element_i) > magnitude(best_q)) begin
      best_q <= element_i;
      tag_o  <= position_i;
    end
  end

  dynax_narrow #(.Bits(Bits)) u_narrow (.element_i(best_q), .factor_i, .narrow_o(kept_o));
endmodule
