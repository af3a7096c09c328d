// One row of the prediction array. Each PE holds a pruned query element and its tag. It picks its
// key element by the tag, multiplies, and adds its left neighbour's sum. Column c sees a key c
// cycles after column 0, and the estimate leaves Columns cycles after column 0.
module dynax_predict_row #(
    parameter int Columns      = 4,
    parameter int Bits         = 4,
    parameter int Pruning      = 2,
    parameter int EstimateBits = 10
) (
    input  logic                            clk_i,
    input  logic                            clear_i,  // zeroes the query
    input  logic [Columns-1:0]              load_i,   // the PE that takes element_i and tag_i
    input  logic [Bits-1:0]                 element_i,
    input  logic [$clog2(Pruning)-1:0]      tag_i,
    input  logic [Columns*Pruning*Bits-1:0] key_i,
    output logic [Columns*Pruning*Bits-1:0] key_o,    // a cycle later, for the row below
    output logic [EstimateBits-1:0]         estimate_o
);
  logic [Columns-1:0][Bits-1:0] query_d, query_q;
  logic [Columns-1:0][$clog2(Pruning)-1:0] tag_d, tag_q;
  logic [Columns-1:0][EstimateBits-1:0] sum_d, sum_q, left;

  function automatic logic [EstimateBits-1:0] multiply(
      input logic signed [Bits-1:0] query, input logic [Pruning-1:0][Bits-1:0] run,
      input logic [$clog2(Pruning)-1:0] tag);
    logic signed [2*Bits-1:0] product;
    product  = query * $signed(run[tag]);
    multiply = EstimateBits'(product);
  endfunction

  assign left = {sum_q[Columns-2:0], EstimateBits'(0)};

  always_comb begin
    for (int c = 0; c < Columns; c++) begin
      query_d[c] = clear_i ? '0 : load_i[c] ? element_i : query_q[c];
      tag_d[c] = load_i[c] ? tag_i : tag_q[c];
      sum_d[c] = left[c] + multiply(query_q[c], key_i[c*Pruning*Bits+:Pruning*Bits], tag_q[c]);
    end
  end

  always_ff @(posedge clk_i) begin
    query_q <= query_d;
    tag_q   <= tag_d;
    sum_q   <= sum_d;
    key_o   <= key_i;
  end

  assign estimate_o = sum_q[Columns-1];
endmodule
