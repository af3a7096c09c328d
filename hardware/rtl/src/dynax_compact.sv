// Lists the set bits of a mask, of which there are at most N, in ascending order.
module dynax_compact #(
    parameter int N = 4,
    parameter int M = 8
) (
    input  logic [M-1:0]                mask_i,
    output logic [N-1:0]                used_o,  // which places of the list hold a key
    output logic [N-1:0][$clog2(M)-1:0] keys_o
);
  localparam int KeyBits = $clog2(M);
  localparam int TallyBits = $clog2(N + 1);

  logic [M-1:0][TallyBits-1:0] tally;  // the set bits up to and including each

  // A prefix sum of logarithmic depth: each upper half takes the total of its lower half.
  always_comb begin
    for (int key = 0; key < M; key++) tally[key] = TallyBits'(mask_i[key]);
    for (int half = 1; half < M; half *= 2) begin
      for (int key = 0; key < M; key++) begin
        if ((key & half) != 0) tally[key] += tally[(key&~half)|(half-1)];
      end
    end
  end

  for (genvar place = 0; place < N; place++) begin : g_place
    logic [KeyBits-1:0] found;

    always_comb begin
      found = '0;
      for (int key = 0; key < M; key++) begin
        found |= KeyBits'(key) & {KeyBits{mask_i[key] && tally[key] == TallyBits'(place + 1)}};
      end
    end

    assign keys_o[place] = found;
    assign used_o[place] = tally[M-1] > TallyBits'(place);
  end
endmodule
