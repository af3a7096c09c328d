// The first pruning step: a chain of N stages, each of which keeps the better of two keys and
// passes the other on. A group's ranking is complete N cycles after its last estimate came in. If
// the row sees fewer than N of its keys, the later places mean nothing.
module dynax_top_n #(
    parameter int N            = 4,
    parameter int M            = 8,
    parameter int EstimateBits = 10
) (
    input  logic                        clk_i,
    input  logic                        rst_ni,
    input  logic                        visible_i,
    input  logic                        last_i,   // of its group, visible or not
    input  logic [EstimateBits-1:0]     estimate_i,
    input  logic [$clog2(M)-1:0]        key_i,    // within the group
    output logic [N-1:0][$clog2(M)-1:0] ranked_o  // best first, and zero in every other cycle
);
  localparam int KeyBits = $clog2(M);

  // Merit is {estimate made unsigned, inverted key}, so that the lower key wins a tie.
  localparam int MeritBits = EstimateBits + KeyBits;

  logic [N-1:0][MeritBits-1:0] arriving, kept_q;
  logic [N-2:0][MeritBits-1:0] passed_q;
  logic [N-1:0] arrives, wins, full_q, last, last_q;
  logic [N-2:0] passes_q;
  logic [N-1:0][KeyBits-1:0] ranked_q;

  assign arriving = {passed_q, !estimate_i[EstimateBits-1], estimate_i[EstimateBits-2:0], ~key_i};
  assign arrives = {passes_q, visible_i};
  assign last = {last_q[N-2:0], last_i};

  always_comb begin
    for (int i = 0; i < N; i++) wins[i] = arrives[i] && (!full_q[i] || arriving[i] > kept_q[i]);
  end

  always_ff @(posedge clk_i) begin
    full_q <= rst_ni ? (full_q | arrives) & ~last : '0;
    passes_q <= rst_ni ? arrives[N-2:0] & full_q[N-2:0] : '0;
    last_q <= rst_ni ? last : '0;
    for (int i = 0; i < N; i++) begin
      if (wins[i]) kept_q[i] <= arriving[i];
      if (last[i]) ranked_q[i] <= ~(wins[i] ? arriving[i][KeyBits-1:0] : kept_q[i][KeyBits-1:0]);
    end
    for (int i = 0; i < N - 1; i++) begin
      if (arrives[i] && full_q[i]) passed_q[i] <= wins[i] ? kept_q[i] : arriving[i];
    end
  end

  assign ranked_o = last_q[N-1] ? ranked_q : '0;
endmodule
