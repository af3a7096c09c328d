// What stands at the end of a row of the prediction array: estimates go in, kept keys come out.
module dynax_row_selector
  import dynax_pkg::*;
#(
    parameter int N            = 4,
    parameter int M            = 8,
    parameter int MaxKeys      = 64,
    parameter int EstimateBits = 10
) (
    input  logic                         clk_i,
    input  logic                         rst_ni,
    input  logic [DataBits-1:0]          estimate_factor_i,
    input  logic [ShiftBits-1:0]         estimate_shift_i,
    input  logic [ShareBits-1:0]         high_share_i,
    input  logic [ShareBits-1:0]         low_share_i,
    input  logic                         start_i,   // of a band; takes visible_i
    input  logic [CountBits-1:0]         visible_i,
    input  logic                         valid_i,
    input  logic [EstimateBits-1:0]      estimate_i,
    input  logic                         select_i,  // the band has been predicted
    input  logic [$clog2(MaxKeys/M)-1:0] group_i,   // 0 with select_i, then counting up
    output logic [M-1:0]                 kept_o     // a cycle after group_i
);
  localparam int KeyBits = $clog2(M);
  localparam int GroupBits = WeightBits + KeyBits;
  localparam int TotalBits = WeightBits + $clog2(MaxKeys);

  count_t visible_q, key_q;
  logic valid, last, ranked_valid, sum_valid;
  logic [N*KeyBits-1:0] ranked, stored_ranked;
  logic [ExponentBits-1:0] group_exponent, stored_exponent, total_exponent;
  logic [GroupBits-1:0] group_value, stored_value;
  logic [TotalBits-1:0] total_value;

  // The band's keys run to what its last row sees. This row ignores those that it cannot.
  assign valid = valid_i && key_q != visible_q;
  assign last  = valid && (&key_q[KeyBits-1:0] || key_q + 1'b1 == visible_q);

  always_ff @(posedge clk_i) begin
    if (start_i) visible_q <= visible_i;
    key_q <= start_i ? '0 : key_q + CountBits'(valid);
  end

  dynax_top_n #(.N(N), .M(M), .EstimateBits(EstimateBits)) u_top_n (
      .clk_i, .rst_ni,
      .valid_i(valid), .last_i(last), .estimate_i, .key_i(key_q[KeyBits-1:0]),
      .valid_o(ranked_valid), .ranked_o(ranked)
  );

  dynax_sums #(.EstimateBits(EstimateBits), .GroupBits(GroupBits), .TotalBits(TotalBits)) u_sums (
      .clk_i, .rst_ni,
      .factor_i(estimate_factor_i), .shift_i(estimate_shift_i),
      .clear_i(start_i), .valid_i(valid), .last_i(last), .estimate_i,
      .group_valid_o(sum_valid), .group_exponent_o(group_exponent), .group_value_o(group_value),
      .total_exponent_o(total_exponent), .total_value_o(total_value)
  );

  dynax_n_index #(
      .RankBits(N * KeyBits), .SumBits(ExponentBits + GroupBits), .Groups(MaxKeys / M)
  ) u_n_index (
      .clk_i, .clear_i(start_i),
      .ranked_valid_i(ranked_valid), .ranked_i(ranked),
      .sum_valid_i(sum_valid), .sum_i({group_exponent, group_value}),
      .group_i, .ranked_o(stored_ranked), .sum_o({stored_exponent, stored_value})
  );

  dynax_x_of_n #(.N(N), .M(M), .GroupBits(GroupBits), .TotalBits(TotalBits)) u_x_of_n (
      .clk_i, .high_share_i, .low_share_i,
      .start_i(select_i), .visible_i(visible_q),
      .total_exponent_i(total_exponent), .total_value_i(total_value),
      .group_exponent_i(stored_exponent), .group_value_i(stored_value), .ranked_i(stored_ranked),
      .kept_o
  );
endmodule
