// The DynaX attention core. It runs one command, which is the heads of an attention layer: it asks
// for rows of Q, K and V, and gives the attention a row at a time. dynax_device puts it on a bus.
// The defaults are DynaX-S; rules.mk lists the other sizes.
//
// Reset the core before each command, and hold command_i steady until done_o. While wanted_o is
// high, request_o names some rows: give them in order, one in each cycle in which valid_i is high.
// The next request may follow at once. An output row leaves in a cycle in which out_valid_o and
// out_ready_i are both high; rows come in order, head after head, at V's scale. Element 0 of a row
// is in the lowest bits. Past the head size, inputs are ignored and outputs are zero.
//
// A head has 1 to MaxLength rows and keys, and any size up to HeadSize; no length need be a
// multiple of anything. The simulator's query_banks, output_banks, block_queue, block_span and
// pairs_per_cycle are fixed at the presets' values.
module dynax_core
  import dynax_pkg::*;
#(
    parameter  int PredictRows    = 32,
    parameter  int PredictColumns = 32,
    parameter  int PredictBits    = 4,
    parameter  int QueryPruning   = 2,
    parameter  int N              = 8,
    parameter  int M              = 32,
    parameter  int Arrays         = 4,
    parameter  int ArrayRows      = 32,
    parameter  int WindowRows     = 128,
    parameter  int DivideLanes    = 32,
    parameter  int BufferKeys     = 1024,
    localparam int HeadSize       = PredictColumns * QueryPruning,  // the largest
    localparam int RowWidth       = HeadSize * WordBits
) (
    input  logic                clk_i,
    input  logic                rst_ni,   // synchronous
    input  command_t            command_i,
    output logic                done_o,
    output logic                wanted_o,
    output request_t            request_o,
    input  logic                valid_i,
    input  logic [RowWidth-1:0] row_i,
    output logic                out_valid_o,
    input  logic                out_ready_i,
    output logic [RowWidth-1:0] out_o,
    // What happens in this cycle, for counters.
    output logic [$clog2(N):0]  kept_o,   // scores
    output logic                block_o,
    output logic                round_o
);
  localparam int ColumnBits = $clog2(HeadSize);
  localparam int RowBits = $clog2(WindowRows);
  localparam int KeyBits = $clog2(BufferKeys);
  localparam int PlaceBits = $clog2(M);
  localparam int SlotBits = RowBits + N / 2 * (1 + PlaceBits);
  localparam int SumBits = KeptBits + $clog2(MaxLength / M * N);

  function automatic bit power_of_two(input int value, input int lowest, input int highest);
    power_of_two = value >= lowest && value <= highest && (value & (value - 1)) == 0;
  endfunction

  if (!(power_of_two(PredictRows, 2, M) && power_of_two(PredictColumns, 4, 256)
      && power_of_two(QueryPruning, 2, 4) && power_of_two(N, 4, M / 2) && power_of_two(M, 8, 256)
      && power_of_two(Arrays, 2, 8) && power_of_two(HeadSize, 2 * Arrays, M * Arrays)
      && power_of_two(ArrayRows, 4, 256) && power_of_two(WindowRows, HeadSize, 1024)
      && PredictRows <= WindowRows && power_of_two(DivideLanes, 2, HeadSize)
      && DivideLanes < WindowRows && power_of_two(BufferKeys, 2 * M, MaxLength / 2)
      && PredictBits >= 2 && PredictBits <= 8)) begin : g_unsupported
    $error("dynax_core: a parameter is outside the limits in the condition above");
  end

  logic [ColumnBits-1:0] last_column_q;
  logic [HeadSize-1:0] columns;

  always_ff @(posedge clk_i) last_column_q <= ColumnBits'(command_i.head_size - 1'b1);
  assign columns = ~({HeadSize{1'b1}} << 1 << last_column_q);

  // ---- Jobs pass each unit in order, so a queue is the difference of two counts. ----

  job_t [3:0] jobs_q;
  job_t new_job, oldest;
  serial_t issued_q, fetched_q, streamed_q, predicted_q, scheduled_q, launched_q, executed_q;
  logic issue, fetched, streamed, predicted, scheduled, launched, executed, all_fetched, idle;
  logic [1:0] windows_q, divided;  // executed and divided, modulo 4
  logic closes_window;

  assign oldest = jobs_q[executed_q];
  assign closes_window = oldest.last_page && oldest.select.rows != '0;
  assign done_o = all_fetched && executed_q == issued_q && idle;

  for (genvar j = 0; j < 4; j++) begin : g_job
    always_ff @(posedge clk_i) if (issue && issued_q == serial_t'(j)) jobs_q[j] <= new_job;
  end

  always_ff @(posedge clk_i) begin
    issued_q <= issued_q + serial_t'(issue);
    fetched_q <= fetched_q + serial_t'(fetched);
    streamed_q <= streamed_q + serial_t'(streamed);
    predicted_q <= predicted_q + serial_t'(predicted);
    scheduled_q <= scheduled_q + serial_t'(scheduled);
    launched_q <= launched_q + serial_t'(launched);
    executed_q <= executed_q + serial_t'(executed);
    windows_q <= windows_q + 2'(executed && closes_window);
    if (!rst_ni) begin
      {issued_q, fetched_q, streamed_q, predicted_q, scheduled_q, launched_q, executed_q} <= '0;
      windows_q <= '0;
    end
  end

  // ---- Fetch ----

  count_t position;
  scales_t scales;
  bank_t new_bank;
  logic taken, key_write_q, value_write_q, unused;
  logic [1:0] query_write_q;
  logic [1:0][RowBits+1:0] query_address_q;
  logic [KeyBits-1:0] key_address_q;
  logic [HeadSize*DataBits-1:0] rounded;
  logic [HeadSize*PredictBits-1:0] narrow;
  logic [PredictColumns*($clog2(QueryPruning)+PredictBits)-1:0] pruned;

  dynax_fetch #(.M(M), .WindowRows(WindowRows), .BufferKeys(BufferKeys)) u_fetch (
      .clk_i, .rst_ni, .command_i, .wanted_o, .request_o, .valid_i,
      .scales_i(row_i[$bits(scales_t)-1:0]), .position_o(position), .scales_o(scales),
      .job_o(new_job), .bank_o(new_bank), .issue_o(issue), .fetched_o(fetched),
      .finished_o(all_fetched),
      .retire_i(executed), .frees_bank_i(closes_window), .freed_strips_i(oldest.freed_strips)
  );

  assign taken = wanted_o && valid_i;
  assign unused = ^{scales, oldest};

  always_ff @(posedge clk_i) begin
    query_write_q <= {query_write_q[0], taken && request_o.tensor == Queries};
    key_write_q <= taken && request_o.tensor == Keys;
    value_write_q <= taken && request_o.tensor == Values;
    query_address_q <= {query_address_q[0], new_bank, RowBits'(position)};
    key_address_q <= KeyBits'(position + (new_job.first_strip << PlaceBits));
  end

  dynax_intake #(.Columns(PredictColumns), .Bits(PredictBits), .Pruning(QueryPruning)) u_intake (
      .clk_i, .columns_i(columns), .query_factor_i(scales.query_factor[PredictBits+8:0]),
      .valid_i(taken), .row_i, .is_query_i(query_write_q[0]),
      .row_o(rounded), .narrow_o(narrow), .pruned_o(pruned)
  );

  // ---- Predict, select and schedule ----

  logic index_read, room, push, keys_on_their_way;
  logic [RowBits-1:0] index_row;
  logic [KeyBits-PlaceBits-1:0] index_strip, strip;
  logic [N*PlaceBits+ExponentBits+TermBits+PlaceBits-1:0] group;
  logic [ExponentBits+TotalBits-1:0] total;
  logic [$clog2(Arrays)-1:0] array;
  logic [1:0] slot_write;
  logic [2*$clog2(ArrayRows/2)-1:0] slot_pairs;
  logic [2*SlotBits-1:0] slots;

  assign keys_on_their_way = wanted_o && request_o.tensor == Keys && streamed_q == fetched_q;

  dynax_predictor #(
      .Rows(PredictRows), .Columns(PredictColumns), .Bits(PredictBits), .Pruning(QueryPruning),
      .N(N), .M(M), .WindowRows(WindowRows), .BufferKeys(BufferKeys)
  ) u_predictor (
      .clk_i, .rst_ni,
      .query_write_i(query_write_q[1]), .query_address_i(query_address_q[1]), .query_i(pruned),
      .key_write_i(key_write_q), .key_address_i(key_address_q), .key_i(narrow),
      .ready_i(streamed_q != issued_q && streamed_q != (scheduled_q ^ 2'b10)
               && (!jobs_q[streamed_q].new_head || predicted_q == streamed_q)),
      .job_i(jobs_q[streamed_q]), .parity_i(streamed_q[0]),
      .arrived_i(keys_on_their_way ? position : '1), .streamed_o(streamed), .predicted_o(predicted),
      .read_i(index_read), .read_job_i(scheduled_q[0]),
      .read_bank_i(jobs_q[scheduled_q].select.bank), .read_row_i(index_row),
      .read_strip_i(index_strip), .group_o(group), .total_o(total)
  );

  dynax_scheduler #(
      .N(N), .M(M), .Arrays(Arrays), .ArrayRows(ArrayRows), .WindowRows(WindowRows),
      .BufferKeys(BufferKeys)
  ) u_scheduler (
      .clk_i, .rst_ni, .high_share_i(command_i.high_share), .low_share_i(command_i.low_share),
      .ready_i(scheduled_q != predicted_q && scheduled_q != fetched_q),
      .job_i(jobs_q[scheduled_q]), .scheduled_o(scheduled),
      .read_o(index_read), .read_row_o(index_row), .read_strip_o(index_strip),
      .group_i(group), .total_i(total),
      .room_i(room), .array_o(array), .strip_o(strip), .write_o(slot_write), .pair_o(slot_pairs),
      .slot_o(slots), .push_o(push), .block_o, .kept_o
  );

  // ---- Execute and divide ----

  logic [WindowRows/DivideLanes-1:0] divide_read;
  logic [ColumnBits:0] divide_address;
  logic [DivideLanes*SumBits-1:0] divide_sums;

  dynax_executor #(
      .Arrays(Arrays), .Rows(ArrayRows), .Columns(N / 2), .M(M), .HeadSize(HeadSize),
      .WindowRows(WindowRows), .BufferKeys(BufferKeys), .Lanes(DivideLanes), .SumBits(SumBits)
  ) u_executor (
      .clk_i, .rst_ni, .last_column_i(last_column_q),
      .query_write_i(query_write_q[0]), .query_address_i(query_address_q[0]),
      .key_write_i(key_write_q || value_write_q), .write_values_i(value_write_q),
      .key_address_i(key_address_q), .row_i(rounded),
      .room_o(room), .array_i(array), .strip_i(strip), .write_i(slot_write), .pair_i(slot_pairs),
      .slot_i(slots), .push_i(push), .ends_job_i(scheduled),
      .job_i(jobs_q[launched_q]), .round_o, .launched_o(launched), .executed_o(executed),
      .divided_i(divided), .divide_read_i(divide_read), .divide_address_i(divide_address),
      .divide_sums_o(divide_sums)
  );

  dynax_divider #(
      .HeadSize(HeadSize), .Lanes(DivideLanes), .WindowRows(WindowRows), .SumBits(SumBits)
  ) u_divider (
      .clk_i, .rst_ni, .rows_i(command_i.rows), .last_column_i(last_column_q), .columns_i(columns),
      .executed_i(windows_q), .divided_o(divided), .idle_o(idle),
      .read_o(divide_read), .address_o(divide_address), .sums_i(divide_sums),
      .valid_o(out_valid_o), .ready_i(out_ready_i), .row_o(out_o)
  );
endmodule
