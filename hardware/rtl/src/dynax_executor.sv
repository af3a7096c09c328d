// Execution: the queue of rounds, the buffers of queries, keys and values, the arrays, and the
// merge. dynax_sequencer says what happens in each cycle.
module dynax_executor
  import dynax_pkg::*;
#(
    parameter  int Arrays     = 2,
    parameter  int Rows       = 4,
    parameter  int Columns    = 2,
    parameter  int M          = 8,
    parameter  int HeadSize   = 8,
    parameter  int WindowRows = 8,
    parameter  int BufferKeys = 64,
    parameter  int Lanes      = 4,
    parameter  int SumBits    = 31,
    localparam int RowBits    = $clog2(WindowRows),
    localparam int ColumnBits = $clog2(HeadSize),
    localparam int StripBits  = $clog2(BufferKeys / M),
    localparam int SlotBits   = RowBits + Columns * (1 + $clog2(M))
) (
    input  logic                           clk_i,
    input  logic                           rst_ni,
    input  logic [ColumnBits-1:0]          last_column_i,
    // From the intake.
    input  logic                           query_write_i,
    input  logic [RowBits+1:0]             query_address_i,  // {bank, row}
    input  logic                           key_write_i,
    input  logic                           write_values_i,
    input  logic [$clog2(BufferKeys)-1:0]  key_address_i,
    input  logic [HeadSize*DataBits-1:0]   row_i,
    // From the scheduler.
    output logic                           room_o,
    input  logic [$clog2(Arrays)-1:0]      array_i,
    input  logic [StripBits-1:0]           strip_i,
    input  logic [1:0]                     write_i,
    input  logic [2*$clog2(Rows/2)-1:0]    pair_i,
    input  logic [2*SlotBits-1:0]          slot_i,
    input  logic                           push_i,
    input  logic                           ends_job_i,
    // Jobs.
    input  job_t                           job_i,            // of the next round
    output logic                           round_o,          // one with blocks starts
    output logic                           launched_o,       // the job's last round starts
    output logic                           executed_o,       // a job's last sum is written
    // The divider.
    input  logic [1:0]                     divided_i,        // windows
    input  logic [WindowRows/Lanes-1:0]    divide_read_i,
    input  logic [ColumnBits:0]            divide_address_i,
    output logic [Lanes*SumBits-1:0]       divide_sums_o
);
  localparam int PartialBits = KeptBits + $clog2(Columns);

  // ---- Rounds and windows, counted modulo 4 ----

  logic [1:0] pushed_q, started_q, popped_q, opened_q, ends_job_q;
  logic [Arrays-1:0][1:0] used;
  logic under_way_q, entry, opens, start, unused;
  row_control_t row_control;

  assign room_o = pushed_q != (popped_q ^ 2'b10);
  assign entry = started_q[0];
  assign opens = !under_way_q && job_i.first_page && job_i.select.rows != '0;
  assign round_o = start && used[0][entry];
  assign launched_o = start && ends_job_q[entry];
  assign unused = ^job_i;

  always_ff @(posedge clk_i) begin
    if (push_i) ends_job_q[pushed_q[0]] <= ends_job_i;
    if (start) under_way_q <= !launched_o;
    pushed_q <= pushed_q + 2'(push_i);
    started_q <= started_q + 2'(start);
    popped_q <= popped_q + 2'(row_control.load);
    opened_q <= opened_q + 2'(start && opens);
    if (!rst_ni) {pushed_q, started_q, popped_q, opened_q, under_way_q} <= '0;
  end

  logic [Arrays-1:0] strip_load, strip_entry, strip_read, strip_values, working_q;
  logic [Arrays*ColumnBits-1:0] strip_columns;
  logic strip_ones, query_read, query_take, return_exponents;
  bank_t query_bank;
  logic [ColumnBits-1:0] query_column;
  logic [Columns-1:0] scale, weigh;
  shift_t score_shift;
  lane_control_t lane_control;
  logic [ColumnBits:0] read_address, write_address;

  dynax_sequencer #(.Arrays(Arrays), .Columns(Columns), .HeadSize(HeadSize)) u_sequencer (
      .clk_i, .rst_ni, .last_column_i(last_column_i | ColumnBits'(Arrays - 1)),
      .ready_i(started_q != pushed_q && (!opens || opened_q != (divided_i ^ 2'b10))),
      .entry_i(entry), .empty_i(!used[0][entry]), .opens_i(opens), .ends_job_i(ends_job_q[entry]),
      .query_bank_i(job_i.select.bank), .output_bank_i(opened_q[0] == opens),
      .score_shift_i(job_i.score_shift), .start_o(start), .executed_o,
      .strip_load_o(strip_load), .strip_entry_o(strip_entry), .strip_read_o(strip_read),
      .strip_values_o(strip_values), .strip_column_o(strip_columns), .strip_ones_o(strip_ones),
      .query_read_o(query_read), .query_bank_o(query_bank), .query_column_o(query_column),
      .query_take_o(query_take), .exponents_o(return_exponents),
      .row_o(row_control), .scale_o(scale), .weigh_o(weigh), .score_shift_o(score_shift),
      .lane_o(lane_control), .read_address_o(read_address), .write_address_o(write_address)
  );

  // ---- Operands ----

  logic [WindowRows*DataBits-1:0] queries_d, queries_q, queries, exponents;
  logic [Arrays-1:0][StripBits-1:0] strips_q;
  logic [Arrays-1:0][M*DataBits-1:0] strips;

  dynax_transposer #(
      .Width(DataBits), .Rows(WindowRows), .Columns(HeadSize), .Pages(QueryBanks)
  ) u_queries (
      .clk_i, .write_i(query_write_i), .write_page_i(query_address_i[RowBits+:2]),
      .write_row_i(query_address_i[RowBits-1:0]), .row_i,
      .read_i(query_read), .read_page_i(query_bank), .read_column_i(query_column),
      .column_o(queries_d)
  );

  always_ff @(posedge clk_i) if (query_take) queries_q <= queries_d;
  assign queries = return_exponents ? exponents : queries_q;

  dynax_key_buffer #(
      .HeadSize(HeadSize), .M(M), .BufferKeys(BufferKeys), .Arrays(Arrays)
  ) u_keys (
      .clk_i, .rst_ni, .write_i(key_write_i), .write_values_i, .write_key_i(key_address_i), .row_i,
      .read_i(strip_read & working_q), .values_i(strip_values), .strips_i(strips_q),
      .columns_i(strip_columns), .ones_i(strip_ones), .columns_o(strips)
  );

  // ---- The arrays and the merge ----

  logic [Arrays-1:0][2*WindowRows*PartialBits-1:0] partials;

  for (genvar a = 0; a < Arrays; a++) begin : g_array
    logic [1:0][StripBits-1:0] queued_strips;
    logic [Rows-1:0] valid;
    logic [Rows*SlotBits-1:0] slots;

    dynax_block_queue #(.Rows(Rows), .SlotBits(SlotBits), .StripBits(StripBits)) u_queue (
        .clk_i, .rst_ni, .write_entry_i(pushed_q[0]),
        .write_i(array_i == $clog2(Arrays)'(a) ? write_i : '0), .pair_i, .slot_i, .strip_i,
        .used_o(used[a]), .strips_o(queued_strips),
        .read_entry_i(popped_q[0]), .pop_i(row_control.load), .valid_o(valid), .slots_o(slots)
    );

    always_ff @(posedge clk_i) begin
      if (strip_load[a]) begin
        working_q[a] <= used[a][strip_entry[a]];
        strips_q[a]  <= queued_strips[strip_entry[a]];
      end
    end

    dynax_array #(
        .Rows(Rows), .Columns(Columns), .M(M), .HeadSize(HeadSize), .WindowRows(WindowRows)
    ) u_array (
        .clk_i, .control_i(row_control), .scale_i(scale), .weigh_i(weigh),
        .score_shift_i(score_shift), .valid_i(valid), .slots_i(slots),
        .queries_i(queries), .strip_i(strips[a]), .partials_o(partials[a])
    );
  end

  dynax_merge #(
      .Inputs(2 * Arrays), .HeadSize(HeadSize), .Lanes(Lanes), .WindowRows(WindowRows),
      .PartialBits(PartialBits), .SumBits(SumBits)
  ) u_merge (
      .clk_i, .control_i(lane_control),
      .read_address_i(read_address), .write_address_i(write_address),
      .partials_i(partials), .exponents_o(exponents),
      .divide_read_i, .divide_bank_i(divided_i[0]), .divide_address_i, .divide_sums_o
  );
endmodule
