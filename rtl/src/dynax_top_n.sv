// The first pruning step: a chain of N stages, each of which keeps the better of two keys and
// passes the other on. A group's ranking leaves N cycles after its last estimate came in. In a
// group of fewer than N keys, the places past its size mean nothing.
module dynax_top_n #(
    parameter int N            = 4,
    parameter int M            = 8,
    parameter int EstimateBits = 10
) (
    input  logic                        clk_i,
    input  logic                        rst_ni,
    input  logic                        valid_i,
    input  logic                        last_i,   // of its group; only with valid_i
    input  logic [EstimateBits-1:0]     estimate_i,
    input  logic [$clog2(M)-1:0]        key_i,    // within the group
    output logic                        valid_o,
    output logic [N-1:0][$clog2(M)-1:0] ranked_o  // best first
);
  localparam int KeyBits = $clog2(M);

  // Merit is {present, estimate made unsigned, inverted key}. So one unsigned comparison lets
  // the lower key win a tie, and lets any key beat an empty place, which is zero.
  localparam int MeritBits = 1 + EstimateBits + KeyBits;

  logic [MeritBits-1:0] merit;
  logic [N-1:0][MeritBits-1:0] arriving, kept_d, kept_q;
  logic [N-2:0][MeritBits-1:0] passed_d, passed_q;
  logic [N-1:0] last, last_q;
  // The ranking follows the group's last key down the chain, and each stage fills in its place.
  logic [N-1:0][N*KeyBits-1:0] ranked_d, ranked_q;

  assign merit = {1'b1, !estimate_i[EstimateBits-1], estimate_i[EstimateBits-2:0], ~key_i};
  assign arriving = {passed_q, valid_i ? merit : MeritBits'(0)};
  assign last = {last_q[N-2:0], last_i};

  always_comb begin
    ranked_d = {ranked_q[N-2:0], (N * KeyBits)'(0)};
    for (int i = 0; i < N; i++) begin
      kept_d[i] = arriving[i] > kept_q[i] ? arriving[i] : kept_q[i];
      ranked_d[i][i*KeyBits+:KeyBits] = ~kept_d[i][KeyBits-1:0];
      if (last[i]) kept_d[i] = '0;
    end
    for (int i = 0; i < N - 1; i++) begin
      passed_d[i] = arriving[i] > kept_q[i] ? kept_q[i] : arriving[i];
    end
  end

  always_ff @(posedge clk_i) begin
    kept_q   <= rst_ni ? kept_d : '0;
    passed_q <= rst_ni ? passed_d : '0;
    last_q   <= rst_ni ? last : '0;
    ranked_q <= ranked_d;
  end

  assign valid_o  = last_q[N-1];
  assign ranked_o = ranked_q[N-1];
endmodule
