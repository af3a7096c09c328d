// Steps the predictor through a job: each band of Rows queries meets the keys that it sees, a key
// a cycle and in whole groups. A band follows the last after one idle cycle, since the rows of the
// array change queries one after another, just ahead of the first key.
module dynax_predict_control
  import dynax_pkg::*;
#(
    parameter  int Rows       = 4,
    parameter  int M          = 8,
    parameter  int WindowRows = 8,
    parameter  int BufferKeys = 64,
    localparam int KeyBits    = $clog2(BufferKeys),
    localparam int RowBits    = $clog2(WindowRows)
) (
    input  logic                  clk_i,
    input  logic                  rst_ni,
    input  logic                  ready_i,        // job_i may start
    input  job_t                  job_i,
    input  count_t                arrived_i,      // how many keys of its page are in
    output logic                  start_o,
    output logic                  streamed_o,     // its last key is issued in this cycle
    // The key that was issued in the last cycle, and its band.
    output logic                  valid_o,
    output logic [KeyBits-1:0]    key_o,          // in the page
    output logic [KeyBits-1:0]    address_o,      // in the buffer
    output logic [$clog2(Rows):0] hidden_rows_o,  // from the top; these do not see it
    output bank_t                 bank_o,
    output logic [RowBits-1:0]    first_row_o,    // in the window
    output logic                  ranks_o,        // the band's groups go to the N-index buffer
    output logic                  sums_o,         // they add to their rows' totals
    output logic                  restarts_o      // and the totals start from nothing
);
  typedef enum logic [1:0] {Idle, Band, Stream} state_t;

  state_t state_q;
  logic selecting_q, step, last_key, last_band, last_pass, unused;
  count_t row_q, key_q, band_keys_q, end_row;
  reach_t hidden_q;
  pass_t pass;

  assign pass = selecting_q ? job_i.select : job_i.sum;
  assign end_row = least(row_q + count_t'(Rows), pass.rows);
  assign start_o = state_q == Idle && ready_i;
  assign step = state_q == Stream && (key_q >= band_keys_q || key_q < arrived_i);
  assign last_key = &key_q[$clog2(M)-1:0] && key_q + 1'b1 >= band_keys_q;
  assign last_band = row_q + count_t'(Rows) >= pass.rows;
  assign last_pass = !selecting_q || job_i.sum.rows == '0;
  assign streamed_o = step && last_key && last_band && last_pass;
  assign unused = ^job_i;

  always_ff @(posedge clk_i) begin
    if (start_o) begin
      state_q <= Band;
      selecting_q <= job_i.select.rows != '0;
      row_q <= '0;
    end
    if (state_q == Band) begin
      state_q <= Stream;
      key_q <= '0;
      band_keys_q <= clamp(pass.reach + signed_count(end_row) - 1, job_i.page_keys);
      hidden_q <= 1 - pass.reach - signed_count(row_q);
    end
    if (step) begin
      key_q <= key_q + 1'b1;
      hidden_q <= hidden_q + 1;
    end
    if (step && last_key) begin
      state_q <= streamed_o ? Idle : Band;
      row_q <= last_band ? '0 : row_q + count_t'(Rows);
      if (last_band) selecting_q <= 1'b0;
    end
    if (!rst_ni) state_q <= Idle;
  end

  always_ff @(posedge clk_i) begin
    valid_o <= rst_ni && step;
    if (step) begin
      key_o <= KeyBits'(key_q);
      address_o <= KeyBits'(key_q + (job_i.first_strip << $clog2(M)));
      hidden_rows_o <= ($clog2(Rows) + 1)'(
          key_q < band_keys_q ? clamp(hidden_q, count_t'(Rows)) : count_t'(Rows));
      bank_o <= pass.bank;
      first_row_o <= RowBits'(row_q);
      ranks_o <= selecting_q;
      sums_o <= !selecting_q || job_i.resident;
      restarts_o <= job_i.first_page && key_q < count_t'(M);
    end
  end
endmodule
