// The keys and values of the pages in flight, in a ring of strips. It gives each array one column
// of its strip a cycle. Column c lies in bank c mod Arrays, and array a reads it a cycles ahead of
// time, so that in every cycle the arrays read different banks.
module dynax_key_buffer
  import dynax_pkg::*;
#(
    parameter  int HeadSize   = 8,
    parameter  int M          = 8,
    parameter  int BufferKeys = 64,
    parameter  int Arrays     = 2,
    localparam int StripBits  = $clog2(BufferKeys / M),
    localparam int ColumnBits = $clog2(HeadSize)
) (
    input  logic                              clk_i,
    input  logic                              rst_ni,
    input  logic                              write_i,
    input  logic                              write_values_i,
    input  logic [$clog2(BufferKeys)-1:0]     write_key_i,
    input  logic [HeadSize-1:0][DataBits-1:0] row_i,
    // Array a is answered Arrays + 1 - a cycles later.
    input  logic [Arrays-1:0]                 read_i,
    input  logic [Arrays-1:0]                 values_i,
    input  logic [Arrays-1:0][StripBits-1:0]  strips_i,
    input  logic [Arrays-1:0][ColumnBits-1:0] columns_i,
    input  logic                              ones_i,  // answer with the constant 2^10 instead
    output logic [Arrays-1:0][M*DataBits-1:0] columns_o
);
  localparam int BankBits = $clog2(Arrays);
  localparam int PlaceBits = $clog2(M);
  localparam data_t One = data_t'(1) << (DataBits - 2);

  logic [Arrays-1:0][M*DataBits-1:0] banks;

  for (genvar b = 0; b < Arrays; b++) begin : g_bank
    logic [HeadSize/Arrays-1:0][DataBits-1:0] part;
    logic read;
    logic [StripBits:0] page;
    logic [ColumnBits-BankBits-1:0] column;

    always_comb for (int c = 0; c < HeadSize / Arrays; c++) part[c] = row_i[c*Arrays+b];

    always_comb begin
      {read, page, column} = '0;
      for (int a = 0; a < Arrays; a++) begin
        if (read_i[a] && columns_i[a][BankBits-1:0] == BankBits'(b)) begin
          {read, page, column} |=
              {1'b1, values_i[a], strips_i[a], columns_i[a][ColumnBits-1:BankBits]};
        end
      end
    end

    dynax_transposer #(
        .Width(DataBits), .Rows(M), .Columns(HeadSize / Arrays), .Pages(2 * BufferKeys / M)
    ) u_bank (
        .clk_i, .write_i, .write_page_i({write_values_i, write_key_i[PlaceBits+:StripBits]}),
        .write_row_i(write_key_i[PlaceBits-1:0]), .row_i(part),
        .read_i(read), .read_page_i(page), .read_column_i(column), .column_o(banks[b])
    );
  end

  for (genvar a = 0; a < Arrays; a++) begin : g_array
    logic read_q, unused;
    logic [BankBits-1:0] bank_q;
    logic [M*DataBits-1:0] column;

    always_ff @(posedge clk_i) begin
      read_q <= read_i[a];
      if (read_i[a]) bank_q <= columns_i[a][BankBits-1:0];
    end

    dynax_delay #(.Width(M * DataBits), .Cycles(Arrays - a)) u_delay (
        .clk_i, .rst_ni, .valid_i(read_q), .data_i(banks[bank_q]),
        .valid_o(unused), .data_o(column)
    );

    assign columns_o[a] = ones_i ? {M{One}} : column;
  end
endmodule
