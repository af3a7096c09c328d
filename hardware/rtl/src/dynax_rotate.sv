// A barrel rotator: word i of the output is word (i + by_i) mod Count of the input.
module dynax_rotate #(
    parameter int Width = 8,
    parameter int Count = 4
) (
    input  logic [Count*Width-1:0]   words_i,
    input  logic [$clog2(Count)-1:0] by_i,
    output logic [Count*Width-1:0]   words_o
);
  always_comb begin
    words_o = words_i;
    for (int i = 0; i < $clog2(Count); i++) begin
      if (by_i[i]) words_o = words_o >> (Width << i) | words_o << (Count * Width - (Width << i));
    end
  end
endmodule
