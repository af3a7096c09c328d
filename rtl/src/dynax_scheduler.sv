// The block scheduler. For each strip of M keys it walks down a window, a (row, strip) pair a
// cycle, and gives each pair 0, 1 or 2 slots of N/2 keys. A block leaves when it is full or its
// strip ends. A pair whose slots fall in two blocks takes a cycle in each.
module dynax_scheduler
  import dynax_pkg::*;
#(
    parameter  int N          = 4,
    parameter  int M          = 8,
    parameter  int ArrayRows  = 4,
    parameter  int WindowRows = 8,
    parameter  int MaxKeys    = 64,
    localparam int RowBits    = $clog2(WindowRows),
    localparam int StripBits  = $clog2(MaxKeys / M),
    // A slot is {its row of the window, which PEs work, their keys}.
    localparam int SlotBits   = RowBits + N / 2 * (1 + $clog2(M)),
    // A row's place in a block is {has a second slot, has a slot, its first slot}.
    localparam int PlaceBits  = 2 + $clog2(ArrayRows)
) (
    input  logic                                 clk_i,
    input  logic                                 rst_ni,
    input  shape_t                               shape_i,
    input  count_t                               selected_rows_i,
    // The pair to be read from the X-index buffer for the next cycle.
    output bank_t                                read_bank_o,
    output logic [RowBits-1:0]                   read_row_o,
    output logic [StripBits-1:0]                 read_strip_o,
    input  logic [M-1:0]                         kept_i,
    // Blocks. window_o is also the number of windows that are wholly scheduled.
    output logic                                 valid_o,
    input  logic                                 ready_i,
    output count_t                               window_o,
    output bank_t                                bank_o,
    output logic [StripBits-1:0]                 strip_o,
    output logic [ArrayRows-1:0][SlotBits-1:0]   slots_o,
    output logic [WindowRows-1:0][PlaceBits-1:0] places_o
);
  localparam int Columns = N / 2;
  localparam int FillBits = $clog2(ArrayRows) + 1;

  logic [RowBits-1:0] row_q;
  logic [FillBits-1:0] fill_q, fill;
  logic resuming_q;  // the pair's first slot went into the last block
  logic [ArrayRows-1:0][SlotBits-1:0] slots_q;
  logic [WindowRows-1:0][PlaceBits-1:0] places_q;

  count_t first_row, end_row, row, first_key;
  logic working, advance, pair_done, last_row, last_strip, strip_done, window_done;

  assign first_row = window_o << RowBits;
  assign end_row = least(first_row + CountBits'(WindowRows), shape_i.rows);
  assign row = first_row | CountBits'(row_q);
  assign first_key = CountBits'(strip_o) << $clog2(M);
  assign working = first_row < shape_i.rows && selected_rows_i >= end_row;

  // ---- The pair's slots ----

  logic [M-1:0] kept;
  logic [1:0][Columns-1:0] used;
  logic [1:0][Columns*$clog2(M)-1:0] keys;
  logic [SlotBits-1:0] first_slot, second_slot;
  logic takes_one, takes_two, wants_two, straddles;

  // A band writes only the groups that it sees; the others hold an earlier window's bits.
  assign kept = first_key < visible_keys(shape_i, row) ? kept_i : '0;

  dynax_compact #(.N(N), .M(M)) u_compact (.mask_i(kept), .used_o(used), .keys_o(keys));

  assign second_slot = {row_q, used[1], keys[1]};
  assign first_slot = resuming_q ? second_slot : {row_q, used[0], keys[0]};
  assign wants_two = used[1][0] && !resuming_q;
  assign straddles = wants_two && fill_q == FillBits'(ArrayRows - 1);
  assign takes_one = used[0][0];
  assign takes_two = wants_two && !straddles;
  assign fill = fill_q + FillBits'(takes_one) + FillBits'(takes_two);

  for (genvar s = 0; s < ArrayRows; s++) begin : g_slot
    assign slots_o[s] = takes_one && fill_q == FillBits'(s) ? first_slot
                      : takes_two && fill_q == FillBits'(s - 1) ? second_slot : slots_q[s];
  end

  for (genvar r = 0; r < WindowRows; r++) begin : g_place
    assign places_o[r] = row_q == RowBits'(r) ? {takes_two, takes_one, fill_q[FillBits-2:0]}
                                              : places_q[r];
  end

  // ---- The walk ----

  // A window that sees no key at all takes a single cycle.
  assign last_row = row + 1'b1 == end_row || visible_keys(shape_i, end_row - 1'b1) == '0;
  assign last_strip = first_key + CountBits'(M) >= visible_keys(shape_i, end_row - 1'b1);
  assign valid_o = working && (fill == FillBits'(ArrayRows) || last_row && fill != '0);
  assign advance = working && (!valid_o || ready_i);
  assign pair_done = advance && !straddles;
  assign strip_done = pair_done && last_row;
  assign window_done = strip_done && last_strip;

  assign read_row_o = !rst_ni || strip_done ? '0 : row_q + RowBits'(pair_done);
  assign read_strip_o = !rst_ni || window_done ? '0 : strip_o + StripBits'(strip_done);
  assign read_bank_o = !rst_ni ? '0 : window_done ? next_query_bank(bank_o) : bank_o;

  always_ff @(posedge clk_i) begin
    row_q <= read_row_o;
    strip_o <= read_strip_o;
    bank_o <= read_bank_o;
    window_o <= rst_ni ? window_o + CountBits'(window_done) : '0;
    if (advance) begin
      resuming_q <= straddles;
      fill_q <= fill;
      slots_q <= slots_o;
      places_q <= places_o;
    end
    if (!rst_ni || valid_o && ready_i) begin
      fill_q   <= '0;
      slots_q  <= '0;
      places_q <= '0;
    end
    if (!rst_ni) resuming_q <= 1'b0;
  end

`ifndef SYNTHESIS
  at_most_n_keys :
  assert property (@(posedge clk_i) rst_ni && working |-> $countones(kept) <= N);
`endif
endmodule
