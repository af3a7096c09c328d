// Gives the first block of the queue to the lowest free array, once its keys, values and output
// bank are there, and counts the windows whose blocks have all ended.
module dynax_dispatcher
  import dynax_pkg::*;
#(
    parameter int Arrays = 2,
    parameter int M      = 8
) (
    input  logic                   clk_i,
    input  logic                   rst_ni,
    input  count_t                 head_keys_i,
    input  count_t                 keys_i,       // how many are in
    input  count_t                 values_i,
    input  count_t                 scheduled_i,  // windows
    input  count_t                 divided_i,    // windows, with one that ends in this cycle
    // A block joins the queue.
    input  logic                   queued_i,
    input  bank_t                  queued_bank_i,
    // The first block of the queue.
    input  logic                   valid_i,
    output logic                   ready_o,
    input  count_t                 window_i,
    input  count_t                 strip_i,
    // The arrays.
    input  logic [Arrays-1:0]      idle_i,
    output logic [Arrays-1:0]      start_o,
    input  logic [Arrays-1:0]      ending_i,
    input  logic [Arrays-1:0][1:0] banks_i,
    output count_t                 executed_o,   // windows
    output logic                   retiring_o    // one more ends in this cycle
);
  localparam int PendingBits = $clog2(BlockQueue + Arrays + 1);

  count_t needed;
  bank_t oldest_q;
  logic [QueryBanks-1:0] ended, drained;
  logic [QueryBanks-1:0][PendingBits-1:0] pending_d, pending_q;  // blocks, by their window's bank

  assign needed = least((strip_i + 1'b1) << $clog2(M), head_keys_i);
  assign ready_o = valid_i && idle_i != '0 && keys_i >= needed && values_i >= needed
      && window_i < divided_i + CountBits'(OutputBanks);
  assign start_o = ready_o ? idle_i & -idle_i : '0;

  always_comb begin
    ended = '0;
    for (int a = 0; a < Arrays; a++) ended |= QueryBanks'(ending_i[a]) << banks_i[a];
  end

  for (genvar b = 0; b < QueryBanks; b++) begin : g_bank
    assign drained[b] = pending_q[b] == PendingBits'(ended[b]);
    assign pending_d[b] = pending_q[b] + PendingBits'(queued_i && queued_bank_i == 2'(b))
        - PendingBits'(ended[b]);
  end

  assign retiring_o = executed_o < scheduled_i && drained[oldest_q];

  always_ff @(posedge clk_i) begin
    pending_q <= pending_d;
    if (retiring_o) begin
      executed_o <= executed_o + 1'b1;
      oldest_q   <= next_query_bank(oldest_q);
    end
    if (!rst_ni) {pending_q, executed_o, oldest_q} <= '0;
  end

`ifndef SYNTHESIS
  // The buffers and the merge rely on no two arrays being at the same step of their blocks.
  one_block_ends :
  assert property (@(posedge clk_i) rst_ni |-> $onehot0(ending_i));
`endif
endmodule
