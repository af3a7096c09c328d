// Prediction and the first pruning step: the narrow copies of the queries and keys, the array, and
// the N-index buffer that it fills.
module dynax_predictor
  import dynax_pkg::*;
#(
    parameter  int Rows       = 4,
    parameter  int Columns    = 4,
    parameter  int Bits       = 4,
    parameter  int Pruning    = 2,
    parameter  int N          = 4,
    parameter  int M          = 8,
    parameter  int WindowRows = 8,
    parameter  int BufferKeys = 64,
    localparam int RowBits    = $clog2(WindowRows),
    localparam int KeyBits    = $clog2(BufferKeys),
    localparam int PlaceBits  = $clog2(M),
    localparam int QueryWidth = Columns * ($clog2(Pruning) + Bits),
    localparam int KeyWidth   = Columns * Pruning * Bits,
    localparam int SumWidth   = ExponentBits + TermBits + PlaceBits
) (
    input  logic                              clk_i,
    input  logic                              rst_ni,
    // From the intake.
    input  logic                              query_write_i,
    input  logic [RowBits+1:0]                query_address_i,  // {bank, row}
    input  logic [QueryWidth-1:0]             query_i,
    input  logic                              key_write_i,
    input  logic [KeyBits-1:0]                key_address_i,
    input  logic [KeyWidth-1:0]               key_i,
    // Jobs.
    input  logic                              ready_i,
    input  job_t                              job_i,
    input  logic                              parity_i,         // of its number
    input  count_t                            arrived_i,        // keys of its page
    output logic                              streamed_o,       // the next job may follow
    output logic                              predicted_o,      // a job's last group is written
    // The scheduler's port of the N-index buffer.
    input  logic                              read_i,
    input  logic                              read_job_i,
    input  bank_t                             read_bank_i,
    input  logic [RowBits-1:0]                read_row_i,
    input  logic [KeyBits-PlaceBits-1:0]      read_strip_i,
    output logic [N*PlaceBits+SumWidth-1:0]   group_o,
    output logic [ExponentBits+TotalBits-1:0] total_o
);
  localparam int Drain = 5 + N + Rows;  // cycles from the issue of a key to its last row's write

  typedef struct packed {
    logic job;
    bank_t bank;
    logic [RowBits-1:0] first_row;
    logic [KeyBits-PlaceBits-1:0] strip;
    logic ranks;
    logic sums;
    logic restarts;
  } group_t;

  group_t issued, ending;
  logic start, valid, valid_q, first, first_q, loading_q, group_ends, parity_q;
  logic [KeyBits-1:0] key, address;
  logic [PlaceBits-1:0] place_q;
  logic [$clog2(Rows):0] hidden_rows, hidden_rows_q;
  logic [RowBits+1:0] query_address, next_query_q;
  logic [QueryWidth-1:0] query;
  logic [KeyWidth-1:0] narrow_key;
  logic [15:0] factor_q;
  logic [5:0] shift_q;
  logic [N*PlaceBits-1:0] ranked;
  logic [SumWidth-1:0] sum;
  logic [Drain-1:0] draining_q;

  dynax_predict_control #(
      .Rows(Rows), .M(M), .WindowRows(WindowRows), .BufferKeys(BufferKeys)
  ) u_control (
      .clk_i, .rst_ni, .ready_i, .job_i, .arrived_i, .start_o(start), .streamed_o,
      .valid_o(valid), .key_o(key), .address_o(address), .hidden_rows_o(hidden_rows),
      .bank_o(issued.bank), .first_row_o(issued.first_row),
      .ranks_o(issued.ranks), .sums_o(issued.sums), .restarts_o(issued.restarts)
  );

  assign issued.job = parity_q;
  assign issued.strip = key[KeyBits-1:PlaceBits];
  assign first = valid && key == '0;
  assign query_address = first ? {issued.bank, issued.first_row} : next_query_q;
  assign predicted_o = draining_q[Drain-1];

  always_ff @(posedge clk_i) begin
    // A job with other scales waits until the array is empty.
    if (start) {factor_q, shift_q} <= {job_i.estimate_factor, job_i.estimate_shift};
    {parity_q, first_q} <= {parity_i, first};
    if (valid) {place_q, hidden_rows_q} <= {key[PlaceBits-1:0], hidden_rows};
    if (first || loading_q) next_query_q <= query_address + 1'b1;
    valid_q <= rst_ni && valid;
    loading_q <= rst_ni && (first || loading_q && !(&next_query_q[$clog2(Rows)-1:0]));
    draining_q <= rst_ni ? {draining_q[Drain-2:0], streamed_o} : '0;
  end

  dynax_ram #(.Width(QueryWidth), .Depth(QueryBanks * WindowRows)) u_queries (
      .clk_i, .write_i(query_write_i), .write_address_i(query_address_i), .write_data_i(query_i),
      .read_i(first || loading_q), .read_address_i(query_address), .read_data_o(query)
  );

  dynax_ram #(.Width(KeyWidth), .Depth(BufferKeys)) u_keys (
      .clk_i, .write_i(key_write_i), .write_address_i(key_address_i), .write_data_i(key_i),
      .read_i(valid), .read_address_i(address), .read_data_o(narrow_key)
  );

  dynax_predict_array #(
      .Rows(Rows), .Columns(Columns), .Bits(Bits), .Pruning(Pruning), .N(N), .M(M)
  ) u_array (
      .clk_i, .rst_ni, .estimate_factor_i(factor_q), .estimate_shift_i(shift_q),
      .valid_i(valid_q), .first_i(first_q), .place_i(place_q), .hidden_rows_i(hidden_rows_q),
      .key_i(narrow_key), .query_i(query), .ranked_o(ranked), .sum_o(sum)
  );

  dynax_delay #(.Width($bits(group_t)), .Cycles(N + 3)) u_beside_the_array (
      .clk_i, .rst_ni, .valid_i(valid && &key[PlaceBits-1:0]), .data_i(issued),
      .valid_o(group_ends), .data_o(ending)
  );

  dynax_index_buffer #(
      .Rows(Rows), .N(N), .M(M), .WindowRows(WindowRows), .BufferKeys(BufferKeys)
  ) u_index (
      .clk_i, .rst_ni,
      .group_i(group_ends), .job_i(ending.job), .bank_i(ending.bank),
      .first_row_i(ending.first_row), .strip_i(ending.strip),
      .ranks_i(ending.ranks), .sums_i(ending.sums), .restarts_i(ending.restarts),
      .ranked_i(ranked), .sum_i(sum),
      .read_i, .read_job_i, .read_bank_i, .read_row_i, .read_strip_i, .group_o, .total_o
  );
endmodule
