// Holds pages of Rows x Columns elements, which are written a row at a time and read a column at a
// time. Element (r, c) lies in memory (r + c) mod Rows, so a row and a column each touch a memory
// at most once, and every memory needs only one port of each kind.
module dynax_transposer #(
    parameter int Width   = 8,
    parameter int Rows    = 8,
    parameter int Columns = 4,  // at most Rows
    parameter int Pages   = 2
) (
    input  logic                       clk_i,
    input  logic                       write_i,
    input  logic [$clog2(Pages)-1:0]   write_page_i,
    input  logic [$clog2(Rows)-1:0]    write_row_i,
    input  logic [Columns*Width-1:0]   row_i,
    input  logic                       read_i,
    input  logic [$clog2(Pages)-1:0]   read_page_i,
    input  logic [$clog2(Columns)-1:0] read_column_i,
    output logic [Rows*Width-1:0]      column_o  // from the cycle after read_i until the next read
);
  localparam int RowBits = $clog2(Rows);
  localparam int ColumnBits = $clog2(Columns);

  logic [Columns-1:0][Width-1:0] skewed;
  logic [Rows-1:0][Width-1:0] stored;
  logic [ColumnBits-1:0] column_q;

  dynax_rotate #(.Width(Width), .Count(Columns)) u_skew (
      .words_i(row_i), .by_i(-write_row_i[ColumnBits-1:0]), .words_o(skewed)
  );

  for (genvar i = 0; i < Rows; i++) begin : g_memory
    logic [RowBits-1:0] column;

    assign column = RowBits'(i) - write_row_i;

    dynax_ram #(.Width(Width), .Depth(Pages * Columns)) u_ram (
        .clk_i,
        .write_i(write_i && column >> ColumnBits == '0),
        .write_address_i({write_page_i, column[ColumnBits-1:0]}),
        .write_data_i(skewed[i%Columns]),
        .read_i, .read_address_i({read_page_i, read_column_i}), .read_data_o(stored[i])
    );
  end

  always_ff @(posedge clk_i) if (read_i) column_q <= read_column_i;

  dynax_rotate #(.Width(Width), .Count(Rows)) u_unskew (
      .words_i(stored), .by_i(RowBits'(column_q)), .words_o(column_o)
  );
endmodule
