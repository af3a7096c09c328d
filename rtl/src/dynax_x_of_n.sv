// The second pruning step for one row: a group keeps its best N, its best N/2 or nothing, by its
// share of the row's sum. After a cycle to form the two limits, it takes a group a cycle.
module dynax_x_of_n
  import dynax_pkg::*;
#(
    parameter int N         = 4,
    parameter int M         = 8,
    parameter int GroupBits = 18,
    parameter int TotalBits = 21
) (
    input  logic                        clk_i,
    input  logic [ShareBits-1:0]        high_share_i,
    input  logic [ShareBits-1:0]        low_share_i,
    input  logic                        start_i,  // takes the next three
    input  logic [CountBits-1:0]        visible_i,
    input  logic [ExponentBits-1:0]     total_exponent_i,
    input  logic [TotalBits-1:0]        total_value_i,
    input  logic [ExponentBits-1:0]     group_exponent_i,
    input  logic [GroupBits-1:0]        group_value_i,
    input  logic [N-1:0][$clog2(M)-1:0] ranked_i,
    output logic [M-1:0]                kept_o
);
  localparam int LimitBits = ShareBits + TotalBits;

  logic [LimitBits-1:0] high_q, low_q, part;
  logic [ExponentBits-1:0] exponent_q;
  logic [ShiftBits-1:0] shift;
  count_t unread_q;  // the visible keys from this group on
  logic keeps_all, keeps_half;

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      high_q <= high_share_i * total_value_i;
      low_q <= low_share_i * total_value_i;
      exponent_q <= total_exponent_i;
      unread_q <= visible_i;
    end else begin
      unread_q <= unread_q > CountBits'(M) ? unread_q - CountBits'(M) : '0;
    end
  end

  dynax_distance u_distance (.own_i(group_exponent_i), .target_i(exponent_q), .shift_o(shift));

  assign part = LimitBits'(group_value_i) >> shift << ShareFraction;
  assign keeps_all = part > high_q;
  assign keeps_half = keeps_all || part >= low_q;

  always_comb begin
    kept_o = '0;
    for (int place = 0; place < N; place++) begin
      kept_o |= M'((place < N / 2 ? keeps_half : keeps_all) && CountBits'(place) < unread_q)
          << ranked_i[place];
    end
  end
endmodule
