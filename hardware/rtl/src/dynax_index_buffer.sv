// The N-index buffer: each group's ranked keys and sum for two jobs, and each row's total for the
// windows in flight. The rows of a band write a group one after another, and the scheduler reads a
// (row, strip) pair a cycle.
module dynax_index_buffer
  import dynax_pkg::*;
#(
    parameter  int Rows       = 4,
    parameter  int N          = 4,
    parameter  int M          = 8,
    parameter  int WindowRows = 8,
    parameter  int BufferKeys = 64,
    localparam int RowBits    = $clog2(WindowRows),
    localparam int StripBits  = $clog2(BufferKeys / M),
    localparam int RankBits   = N * $clog2(M),
    localparam int GroupBits  = TermBits + $clog2(M)
) (
    input  logic                                       clk_i,
    input  logic                                       rst_ni,
    // A group of a band, whose first row's results come in the next cycle.
    input  logic                                       group_i,
    input  logic                                       job_i,  // its number, modulo 2
    input  bank_t                                      bank_i,
    input  logic [RowBits-1:0]                         first_row_i,
    input  logic [StripBits-1:0]                       strip_i,
    input  logic                                       ranks_i,
    input  logic                                       sums_i,
    input  logic                                       restarts_i,
    input  logic [RankBits-1:0]                        ranked_i,
    input  logic [ExponentBits+GroupBits-1:0]          sum_i,
    // The scheduler, which is answered in the next cycle.
    input  logic                                       read_i,
    input  logic                                       read_job_i,
    input  bank_t                                      read_bank_i,
    input  logic [RowBits-1:0]                         read_row_i,
    input  logic [StripBits-1:0]                       read_strip_i,
    output logic [RankBits+ExponentBits+GroupBits-1:0] group_o,
    output logic [ExponentBits+TotalBits-1:0]          total_o
);
  typedef struct packed {
    logic job;
    bank_t bank;
    logic [RowBits-1:0] row;
    logic [StripBits-1:0] strip;
    logic ranks;
    logic sums;
    logic restarts;
  } target_t;

  target_t arriving_q, written_q;
  logic arrives_q, writes_q;
  logic [RankBits-1:0] ranked_q;
  exponent_t exponent_q;
  logic [GroupBits-1:0] value_q;
  logic [ExponentBits+TotalBits-1:0] stored, so_far, total;

  always_ff @(posedge clk_i) begin
    arrives_q <= rst_ni && (group_i || arrives_q && !(&arriving_q.row[$clog2(Rows)-1:0]));
    writes_q  <= rst_ni && arrives_q;
    if (group_i) arriving_q <= '{job_i, bank_i, first_row_i, strip_i, ranks_i, sums_i, restarts_i};
    else if (arrives_q) arriving_q.row <= arriving_q.row + 1'b1;
    if (arrives_q) {written_q, ranked_q, exponent_q, value_q} <= {arriving_q, ranked_i, sum_i};
  end

  assign so_far = written_q.restarts ? '0 : stored;

  dynax_add #(.Bits(TotalBits)) u_add (
      .a_exponent_i(so_far[TotalBits+:ExponentBits]), .a_value_i(so_far[TotalBits-1:0]),
      .b_exponent_i(exponent_q), .b_value_i(TotalBits'(value_q)),
      .exponent_o(total[TotalBits+:ExponentBits]), .value_o(total[TotalBits-1:0])
  );

  dynax_ram #(.Width($bits(group_o)), .Depth(2 * WindowRows * BufferKeys / M)) u_groups (
      .clk_i, .write_i(writes_q && written_q.ranks),
      .write_address_i({written_q.job, written_q.strip, written_q.row}),
      .write_data_i({ranked_q, exponent_q, value_q}),
      .read_i, .read_address_i({read_job_i, read_strip_i, read_row_i}), .read_data_o(group_o)
  );

  // The totals are written twice, to give the adder and the scheduler a read port each.
  dynax_ram #(.Width($bits(total)), .Depth(WindowRows)) u_running (
      .clk_i, .write_i(writes_q && written_q.sums), .write_address_i(written_q.row),
      .write_data_i(total),
      .read_i(arrives_q && arriving_q.sums), .read_address_i(arriving_q.row), .read_data_o(stored)
  );

  dynax_ram #(.Width($bits(total)), .Depth(QueryBanks * WindowRows)) u_totals (
      .clk_i, .write_i(writes_q && written_q.sums),
      .write_address_i({written_q.bank, written_q.row}), .write_data_i(total),
      .read_i, .read_address_i({read_bank_i, read_row_i}), .read_data_o(total_o)
  );
endmodule
