// One row of the prediction array. Each PE holds a pruned query element and its tag, picks its key
// element by the tag, and multiplies. A key stays for a cycle and moves to the row below, and its
// estimate leaves 3 cycles after it came in.
module dynax_predict_row #(
    parameter  int Columns      = 4,
    parameter  int Bits         = 4,
    parameter  int Pruning      = 2,
    localparam int TagBits      = $clog2(Pruning),
    localparam int EstimateBits = 2 * Bits + $clog2(Columns)
) (
    input  logic                                      clk_i,
    input  logic [2:0]                                valid_i,  // a key is at each stage
    input  logic                                      load_i,   // take query_i with the key
    input  logic [Columns-1:0][TagBits+Bits-1:0]      query_i,
    input  logic [Columns-1:0][Pruning-1:0][Bits-1:0] key_i,
    output logic [Columns-1:0][Pruning-1:0][Bits-1:0] key_o,
    output logic [EstimateBits-1:0]                   estimate_o
);
  // The products are summed in two steps, first within each half of the row.
  localparam int Half = Columns / 2;

  logic [Columns-1:0][TagBits+Bits-1:0] query_q;
  logic signed [EstimateBits-2:0] low_d, low_q, high_d, high_q;

  function automatic logic signed [EstimateBits-2:0] multiply(
      input logic [TagBits+Bits-1:0] query, input logic [Pruning-1:0][Bits-1:0] run);
    logic signed [2*Bits-1:0] product;
    product  = $signed(query[Bits-1:0]) * $signed(run[query[Bits+:TagBits]]);
    multiply = (EstimateBits - 1)'(product);
  endfunction

  always_comb begin
    {low_d, high_d} = '0;
    for (int c = 0; c < Half; c++) begin
      low_d += multiply(query_q[c], key_o[c]);
      high_d += multiply(query_q[Half+c], key_o[Half+c]);
    end
  end

  always_ff @(posedge clk_i) begin
    if (load_i) query_q <= query_i;
    if (valid_i[0]) key_o <= key_i;
    if (valid_i[1]) {low_q, high_q} <= {low_d, high_d};
    if (valid_i[2]) estimate_o <= EstimateBits'(low_q) + EstimateBits'(high_q);
  end
endmodule
