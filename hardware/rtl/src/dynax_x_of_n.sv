// The second pruning step: a group keeps its best N keys, its best N/2 or none, by its share of the
// row's total. It takes a group in each enabled cycle, and lists the kept keys in ascending order
// four enabled cycles later.
module dynax_x_of_n
  import dynax_pkg::*;
#(
    parameter  int N         = 4,
    parameter  int M         = 8,
    localparam int KeyBits   = $clog2(M),
    localparam int GroupBits = TermBits + KeyBits
) (
    input  logic                                        clk_i,
    input  logic                                        enable_i,
    input  logic [ShareBits-1:0]                        high_share_i,
    input  logic [ShareBits-1:0]                        low_share_i,
    input  logic [N*KeyBits+ExponentBits+GroupBits-1:0] group_i,
    input  logic [ExponentBits+TotalBits-1:0]           total_i,
    input  logic [N-1:0]                                places_i,  // those that hold a visible key
    output logic [N-1:0]                                used_o,
    output logic [N*KeyBits-1:0]                        keys_o
);
  localparam int LimitBits = ShareBits + TotalBits;

  logic [1:0][N-1:0][KeyBits-1:0] ranked_q;
  logic [1:0][N-1:0] places_q;
  exponent_t group_exponent_q, total_exponent_q;
  logic [GroupBits-1:0] group_q, part_q;
  logic [TotalBits-1:0] total_q;
  logic [LimitBits-1:0] high_q, low_q, part;
  logic keeps_all, keeps_half;
  logic [M-1:0] kept_d, kept_q;
  logic [N-1:0] used;
  logic [N*KeyBits-1:0] keys;

  assign part = LimitBits'(part_q) << ShareFraction;
  assign keeps_all = part > high_q;
  assign keeps_half = keeps_all || part >= low_q;

  always_comb begin
    kept_d = '0;
    for (int place = 0; place < N; place++) begin
      kept_d |= M'((place < N / 2 ? keeps_half : keeps_all) && places_q[1][place])
          << ranked_q[1][place];
    end
  end

  dynax_compact #(.N(N), .M(M)) u_compact (.mask_i(kept_q), .used_o(used), .keys_o(keys));

  always_ff @(posedge clk_i) begin
    if (enable_i) begin
      {ranked_q[0], group_exponent_q, group_q} <= group_i;
      {total_exponent_q, total_q} <= total_i;
      places_q <= {places_q[0], places_i};
      ranked_q[1] <= ranked_q[0];
      high_q <= high_share_i * total_q;
      low_q <= low_share_i * total_q;
      part_q <= group_q >> distance(group_exponent_q, total_exponent_q);
      kept_q <= kept_d;
      {used_o, keys_o} <= {used, keys};
    end
  end
endmodule
