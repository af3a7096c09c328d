// The query port and the queries of the windows in flight. Each reader sees one column of a window.
module dynax_query_buffer
  import dynax_pkg::*;
#(
    parameter int HeadSize   = 8,
    parameter int WindowRows = 8,
    parameter int Ports      = 3
) (
    input  logic                                      clk_i,
    input  logic                                      rst_ni,
    input  count_t                                    rows_i,
    input  count_t                                    released_i,  // windows no longer needed
    input  logic                                      valid_i,
    output logic                                      ready_o,
    input  logic [HeadSize*DataBits-1:0]              row_i,
    output count_t                                    count_o,     // rows that are in
    input  logic [2*Ports-1:0]                        banks_i,
    input  logic [Ports*$clog2(HeadSize)-1:0]         columns_i,
    output logic [Ports-1:0][WindowRows*DataBits-1:0] elements_o
);
  localparam int RowBits = $clog2(WindowRows);

  bank_t bank_q;
  logic write;

  assign ready_o = rst_ni && count_o != rows_i
      && count_o >> RowBits < released_i + CountBits'(QueryBanks);
  assign write = valid_i && ready_o;

  always_ff @(posedge clk_i) begin
    if (write) count_o <= count_o + 1'b1;
    if (write && &count_o[RowBits-1:0]) bank_q <= next_query_bank(bank_q);
    if (!rst_ni) {count_o, bank_q} <= '0;
  end

  for (genvar r = 0; r < WindowRows; r++) begin : g_row
    logic [Ports-1:0][DataBits-1:0] elements;

    dynax_query_bank #(.HeadSize(HeadSize), .Ports(Ports)) u_bank (
        .clk_i, .write_i(write && count_o[RowBits-1:0] == RowBits'(r)), .write_bank_i(bank_q),
        .row_i, .banks_i, .columns_i, .elements_o(elements)
    );

    for (genvar p = 0; p < Ports; p++) begin : g_port
      assign elements_o[p][r*DataBits+:DataBits] = elements[p];
    end
  end
endmodule
