// Takes rows from memory, zeroes them past the head size, and rounds them for the buffers: to
// DataBits for execution, and to PredictBits for prediction, where queries are pruned as well.
module dynax_intake
  import dynax_pkg::*;
#(
    parameter  int Columns  = 4,
    parameter  int Bits     = 4,
    parameter  int Pruning  = 2,
    localparam int HeadSize = Columns * Pruning,
    localparam int TagBits  = $clog2(Pruning)
) (
    input  logic                                 clk_i,
    input  logic [HeadSize-1:0]                  columns_i,  // those within the head size
    input  logic [Bits+8:0]                      query_factor_i,
    input  logic                                 valid_i,
    input  logic [HeadSize-1:0][WordBits-1:0]    row_i,
    // One cycle later.
    input  logic                                 is_query_i,
    output logic [HeadSize-1:0][DataBits-1:0]    row_o,
    output logic [HeadSize-1:0][Bits-1:0]        narrow_o,
    // Two cycles later.
    output logic [Columns-1:0][TagBits+Bits-1:0] pruned_o
);
  logic [HeadSize-1:0][WordBits-1:0] row_d, row_q;

  always_comb for (int c = 0; c < HeadSize; c++) row_d[c] = columns_i[c] ? row_i[c] : '0;
  always_ff @(posedge clk_i) if (valid_i) row_q <= row_d;

  for (genvar c = 0; c < HeadSize; c++) begin : g_element
    dynax_round #(.Bits(DataBits)) u_data (.word_i(row_q[c]), .rounded_o(row_o[c]));
    dynax_round #(.Bits(Bits)) u_narrow (.word_i(row_q[c]), .rounded_o(narrow_o[c]));
  end

  for (genvar c = 0; c < Columns; c++) begin : g_run
    dynax_query_pruner #(.Bits(Bits), .Pruning(Pruning)) u_pruner (
        .clk_i, .valid_i(is_query_i), .factor_i(query_factor_i), .run_i(row_q[c*Pruning+:Pruning]),
        .kept_o(pruned_o[c][Bits-1:0]), .tag_o(pruned_o[c][Bits+:TagBits])
    );
  end
endmodule
