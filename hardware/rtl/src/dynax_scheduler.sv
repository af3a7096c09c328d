// The block scheduler. For each strip of M keys it walks down a job's window, a (row, strip) pair a
// cycle, and gives each pair 0, 1 or 2 slots of N/2 keys. A block closes when it is full or its
// strip ends, and a pair whose slots fall in two blocks takes a cycle in each. A round is a block
// for each array; the last round of a job may have fewer, or none.
module dynax_scheduler
  import dynax_pkg::*;
#(
    parameter  int N          = 4,
    parameter  int M          = 8,
    parameter  int Arrays     = 2,
    parameter  int ArrayRows  = 4,
    parameter  int WindowRows = 8,
    parameter  int BufferKeys = 64,
    localparam int KeyBits    = $clog2(M),
    localparam int RowBits    = $clog2(WindowRows),
    localparam int StripBits  = $clog2(BufferKeys / M),
    // A slot is {its row of the window, which PEs work, their keys}.
    localparam int SlotBits   = RowBits + N / 2 * (1 + KeyBits),
    localparam int PairBits   = $clog2(ArrayRows / 2)
) (
    input  logic                                               clk_i,
    input  logic                                               rst_ni,
    input  logic [ShareBits-1:0]                               high_share_i,
    input  logic [ShareBits-1:0]                               low_share_i,
    input  logic                                               ready_i,  // job_i may start
    input  job_t                                               job_i,
    output logic                                               scheduled_o,
    // The N-index buffer.
    output logic                                               read_o,
    output logic [RowBits-1:0]                                 read_row_o,
    output logic [StripBits-1:0]                               read_strip_o,
    input  logic [N*KeyBits+ExponentBits+TermBits+KeyBits-1:0] group_i,
    input  logic [ExponentBits+TotalBits-1:0]                  total_i,
    // The round queue. Of two neighbouring slots one is even and one odd, and each has a port.
    input  logic                                               room_i,
    output logic [$clog2(Arrays)-1:0]                          array_o,
    output logic [StripBits-1:0]                               strip_o,  // in the key buffer
    output logic [1:0]                                         write_o,
    output logic [1:0][PairBits-1:0]                           pair_o,
    output logic [1:0][SlotBits-1:0]                           slot_o,
    output logic                                               push_o,
    // For the counters.
    output logic                                               block_o,
    output logic [$clog2(N):0]                                 kept_o
);
  localparam int Columns = N / 2;
  localparam int FillBits = $clog2(ArrayRows) + 1;
  localparam int Stages = 5;  // the buffer, and dynax_x_of_n

  typedef struct packed {
    logic [RowBits-1:0] row;
    logic [StripBits-1:0] strip;
    logic last_row;
    logic last;
  } pair_t;

  logic working_q, walking_q, start, enable, last_row, unused;
  count_t keys_q, row, first_key, seen;
  pair_t next, pair;
  pair_t [Stages-1:0] pairs_q;
  logic [Stages-1:0] valid_q;
  logic [N-1:0] places_q;

  // ---- The walk. A job that sees no key has a single pair, which keeps nothing. ----

  assign start = ready_i && !working_q;
  assign read_o = enable && walking_q;
  assign row = count_t'(read_row_o);
  assign first_key = count_t'(read_strip_o) << KeyBits;
  assign seen = clamp(job_i.select.reach + signed_count(row), keys_q);
  assign last_row = row + 1'b1 == job_i.select.rows || keys_q == '0;
  assign next = '{read_row_o, read_strip_o, last_row, last_row && first_key + count_t'(M) >= keys_q};
  assign unused = ^job_i;

  always_ff @(posedge clk_i) begin
    if (start) begin
      keys_q <= job_i.select.rows == '0 ? '0
          : clamp(job_i.select.reach + signed_count(job_i.select.rows) - 1, job_i.page_keys);
      {read_row_o, read_strip_o} <= '0;
    end
    if (read_o) begin
      read_row_o <= next.last_row ? '0 : read_row_o + 1'b1;
      read_strip_o <= read_strip_o + StripBits'(next.last_row);
      for (int i = 0; i < N; i++) places_q[i] <= (first_key | count_t'(i)) < seen;
    end
    if (enable) pairs_q <= {pairs_q[Stages-2:0], next};
    if (enable) valid_q <= {valid_q[Stages-2:0], walking_q};
    walking_q <= start || walking_q && !(read_o && next.last);
    working_q <= start || working_q && !scheduled_o;
    if (!rst_ni) {valid_q, walking_q, working_q} <= '0;
  end

  // ---- The pair's slots ----

  logic [1:0][Columns-1:0] used;
  logic [1:0][Columns*KeyBits-1:0] keys;
  logic [SlotBits-1:0] first_slot, second_slot;
  logic [FillBits-1:0] fill_q, fill;
  logic resuming_q;  // the pair's first slot went into the last block
  logic packing, takes_one, takes_two, wants_two, straddles;

  dynax_x_of_n #(.N(N), .M(M)) u_x_of_n (
      .clk_i, .enable_i(enable), .high_share_i, .low_share_i,
      .group_i, .total_i, .places_i(places_q), .used_o(used), .keys_o(keys)
  );

  assign pair = pairs_q[Stages-1];
  assign packing = room_i && valid_q[Stages-1];
  assign second_slot = {pair.row, used[1], keys[1]};
  assign first_slot = resuming_q ? second_slot : {pair.row, used[0], keys[0]};
  assign takes_one = packing && used[0][0];
  assign wants_two = packing && used[1][0] && !resuming_q;
  assign straddles = wants_two && fill_q == FillBits'(ArrayRows - 1);
  assign takes_two = wants_two && !straddles;
  assign fill = fill_q + FillBits'(takes_one) + FillBits'(takes_two);
  assign enable = working_q && room_i && !straddles;

  assign strip_o = pair.strip + StripBits'(job_i.first_strip);
  assign write_o = fill_q[0] ? {takes_one, takes_two} : {takes_two, takes_one};
  assign slot_o = fill_q[0] ? {first_slot, second_slot} : {second_slot, first_slot};
  assign pair_o = {fill_q[PairBits:1], fill_q[PairBits:1] + PairBits'(fill_q[0])};
  assign block_o = packing && (fill == FillBits'(ArrayRows) || pair.last_row && fill != '0);
  assign scheduled_o = packing && pair.last && !straddles;
  assign push_o = block_o && &array_o || scheduled_o;
  assign kept_o = packing && !resuming_q ? ($clog2(N) + 1)'($countones(used)) : '0;

  always_ff @(posedge clk_i) begin
    if (packing) begin
      resuming_q <= straddles;
      fill_q <= block_o ? '0 : fill;
      array_o <= push_o ? '0 : array_o + $clog2(Arrays)'(block_o);
    end
    if (!rst_ni) {resuming_q, fill_q, array_o} <= '0;
  end
endmodule
