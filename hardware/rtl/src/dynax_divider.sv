// Divides each executed window, Lanes rows at a time: their reciprocals first, and then a column a
// cycle. A part of Lanes rows takes 19 cycles more than the head size. The quotients go through a
// transposer with two pages, and leave a row at a time.
module dynax_divider
  import dynax_pkg::*;
#(
    parameter  int HeadSize   = 8,
    parameter  int Lanes      = 4,
    parameter  int WindowRows = 8,
    parameter  int SumBits    = 31,
    localparam int ColumnBits = $clog2(HeadSize),
    localparam int Parts      = WindowRows / Lanes
) (
    input  logic                              clk_i,
    input  logic                              rst_ni,
    input  count_t                            rows_i,
    input  logic [ColumnBits-1:0]             last_column_i,
    input  logic [HeadSize-1:0]               columns_i,   // those within the head size
    input  logic [1:0]                        executed_i,  // windows, modulo 4
    output logic [1:0]                        divided_o,
    output logic                              idle_o,      // nothing is left to divide or to send
    // The accumulators.
    output logic [Parts-1:0]                  read_o,
    output logic [ColumnBits:0]               address_o,
    input  logic [Lanes-1:0][SumBits-1:0]     sums_i,
    // Output rows.
    output logic                              valid_o,
    input  logic                              ready_i,
    output logic [HeadSize-1:0][WordBits-1:0] row_o
);
  localparam int LaneBits = $clog2(Lanes);

  logic working_q, start, done, last_in_head, last_in_window;
  logic [16:0] opening_q;  // one bit for each cycle from the denominators' read
  logic [4:0] numerators_q;  // a column is read, taken, shifted, multiplied, written
  logic [ColumnBits-1:0] read_column_q, write_column_q;
  count_t first_row_q, rows_left;
  logic [1:0] filled_q, sent_q;  // pages, modulo 4
  logic [1:0][LaneBits-1:0] last_rows_q;
  logic [Lanes-1:0][WordBits-1:0] quotients;

  assign start = !working_q && executed_i != divided_o && filled_q != (sent_q ^ 2'b10);
  assign done = numerators_q[4] && write_column_q == last_column_i;
  assign rows_left = rows_i - first_row_q;
  assign last_in_head = rows_left <= count_t'(Lanes);
  assign last_in_window = last_in_head || &first_row_q[$clog2(WindowRows)-1:LaneBits];
  assign read_o = Parts'(opening_q[0] || numerators_q[0])
      << first_row_q[$clog2(WindowRows)-1:LaneBits];
  assign address_o = opening_q[0] ? (ColumnBits + 1)'(HeadSize) : {1'b0, read_column_q};

  always_ff @(posedge clk_i) begin
    working_q <= start || working_q && !done;
    opening_q <= {opening_q[15:0], start};
    numerators_q <= {numerators_q[3:0],
                     opening_q[13] || numerators_q[0] && read_column_q != last_column_i};
    read_column_q <= numerators_q[0] ? read_column_q + 1'b1 : '0;
    write_column_q <= numerators_q[4] ? write_column_q + 1'b1 : '0;
    if (done) begin
      last_rows_q[filled_q[0]] <= last_in_head ? LaneBits'(rows_left - 1'b1) : '1;
      first_row_q <= last_in_head ? '0 : first_row_q + count_t'(Lanes);
      filled_q <= filled_q + 1'b1;
      divided_o <= divided_o + 2'(last_in_window);
    end
    if (!rst_ni) {working_q, opening_q, numerators_q, first_row_q, filled_q, divided_o} <= '0;
  end

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    dynax_divide_lane #(.SumBits(SumBits)) u_lane (
        .clk_i, .take_i(opening_q[1] || numerators_q[1]), .sum_i(sums_i[lane]),
        .normalise_i(opening_q[2]), .iterate_i(opening_q[16:3] != '0),
        .shift_i(numerators_q[2]), .multiply_i(numerators_q[3]), .element_o(quotients[lane])
    );
  end

  // ---- Sending: a row is read, and offered two cycles later. Both stages wait together. ----

  logic advance, send, read_q;
  logic [LaneBits-1:0] row_q;
  logic [HeadSize-1:0][WordBits-1:0] stored, row_d;

  assign advance = !valid_o || ready_i;
  assign send = advance && sent_q != filled_q;
  assign idle_o = executed_i == divided_o && sent_q == filled_q && !read_q && !valid_o;

  dynax_transposer #(.Width(WordBits), .Rows(HeadSize), .Columns(Lanes), .Pages(2)) u_rows (
      .clk_i, .write_i(numerators_q[4]), .write_page_i(filled_q[0]), .write_row_i(write_column_q),
      .row_i(quotients),
      .read_i(send), .read_page_i(sent_q[0]), .read_column_i(row_q), .column_o(stored)
  );

  always_comb for (int c = 0; c < HeadSize; c++) row_d[c] = columns_i[c] ? stored[c] : '0;

  always_ff @(posedge clk_i) begin
    if (advance) {valid_o, read_q} <= {read_q, send};
    if (advance && read_q) row_o <= row_d;
    if (send) begin
      row_q  <= row_q == last_rows_q[sent_q[0]] ? '0 : row_q + 1'b1;
      sent_q <= sent_q + 2'(row_q == last_rows_q[sent_q[0]]);
    end
    if (!rst_ni) {valid_o, read_q, row_q, sent_q} <= '0;
  end
endmodule
