// The queries at one row of the windows in flight. Any array may want any query in any cycle, so
// each row is a register file with a port for each reader, which gives an element at once.
module dynax_query_bank
  import dynax_pkg::*;
#(
    parameter int HeadSize = 8,
    parameter int Ports    = 3
) (
    input  logic                                   clk_i,
    input  logic                                   write_i,
    input  bank_t                                  write_bank_i,
    input  logic [HeadSize*DataBits-1:0]           row_i,
    input  logic [Ports-1:0][1:0]                  banks_i,
    input  logic [Ports-1:0][$clog2(HeadSize)-1:0] columns_i,
    output logic [Ports-1:0][DataBits-1:0]         elements_o
);
  logic [HeadSize*DataBits-1:0] rows[QueryBanks];

  always_ff @(posedge clk_i) if (write_i) rows[write_bank_i] <= row_i;

  for (genvar p = 0; p < Ports; p++) begin : g_port
    logic [HeadSize-1:0][DataBits-1:0] row;

    assign row = rows[banks_i[p]];
    assign elements_o[p] = row[columns_i[p]];
  end
endmodule
