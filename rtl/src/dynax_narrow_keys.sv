// The keys as the prediction array reads them. Column c of a key leaves 1 + c cycles after its
// address, so that it meets the sum that moves along each row.
module dynax_narrow_keys
  import dynax_pkg::*;
#(
    parameter int Columns = 4,
    parameter int Bits    = 4,
    parameter int Pruning = 2,
    parameter int MaxKeys = 64
) (
    input  logic                                     clk_i,
    input  logic [FactorBits-1:0]                    factor_i,
    input  logic                                     write_i,
    input  logic [$clog2(MaxKeys)-1:0]               write_key_i,
    input  logic [Columns*Pruning-1:0][DataBits-1:0] row_i,
    input  logic [$clog2(MaxKeys)-1:0]               read_key_i,
    output logic [Columns-1:0][Pruning*Bits-1:0]     skewed_o
);
  localparam int RunBits = Pruning * Bits;

  logic [Columns*Pruning-1:0][Bits-1:0] narrow;
  logic [Columns-1:0][RunBits-1:0] key;

  for (genvar i = 0; i < Columns * Pruning; i++) begin : g_element
    dynax_narrow #(.Bits(Bits)) u_narrow (.element_i(row_i[i]), .factor_i, .narrow_o(narrow[i]));
  end

  dynax_ram #(.Width(Columns * RunBits), .Depth(MaxKeys)) u_ram (
      .clk_i, .write_i,
      .write_address_i(write_key_i), .write_data_i(narrow),
      .read_address_i(read_key_i), .read_data_o(key)
  );

  assign skewed_o[0] = key[0];
  for (genvar c = 1; c < Columns; c++) begin : g_skew
    logic [c*RunBits-1:0] line_q;

    assign skewed_o[c] = line_q[c*RunBits-1-:RunBits];
    always_ff @(posedge clk_i) line_q <= (c * RunBits)'({line_q, key[c]});
  end
endmodule
