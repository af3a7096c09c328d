// One row's N-index buffer: each group's ranked keys and sum, until the row's total is known.
// One bank is enough. A band is read a group a cycle, and the next band writes more slowly.
module dynax_n_index #(
    parameter int RankBits = 12,
    parameter int SumBits  = 30,
    parameter int Groups   = 8
) (
    input  logic                      clk_i,
    input  logic                      clear_i,  // writing starts again from group 0
    input  logic                      ranked_valid_i,
    input  logic [RankBits-1:0]       ranked_i,
    input  logic                      sum_valid_i,
    input  logic [SumBits-1:0]        sum_i,
    input  logic [$clog2(Groups)-1:0] group_i,  // is read out in the next cycle
    output logic [RankBits-1:0]       ranked_o,
    output logic [SumBits-1:0]        sum_o
);
  logic [$clog2(Groups)-1:0] rankings_q, sums_q;

  always_ff @(posedge clk_i) begin
    if (ranked_valid_i) rankings_q <= rankings_q + 1'b1;
    if (sum_valid_i) sums_q <= sums_q + 1'b1;
    if (clear_i) {rankings_q, sums_q} <= '0;
  end

  dynax_ram #(.Width(RankBits), .Depth(Groups)) u_ranked (
      .clk_i,
      .write_i(ranked_valid_i),
      .write_address_i(rankings_q),
      .write_data_i(ranked_i),
      .read_address_i(group_i),
      .read_data_o(ranked_o)
  );

  dynax_ram #(.Width(SumBits), .Depth(Groups)) u_sums (
      .clk_i,
      .write_i(sum_valid_i),
      .write_address_i(sums_q),
      .write_data_i(sum_i),
      .read_address_i(group_i),
      .read_data_o(sum_o)
  );
endmodule
