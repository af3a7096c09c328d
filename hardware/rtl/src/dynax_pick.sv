// One word of many. As a module, it is synthesised once however many rows use it.
module dynax_pick #(
    parameter int Width = 8,
    parameter int Count = 2
) (
    input  logic [Count-1:0][Width-1:0] words_i,
    input  logic [$clog2(Count)-1:0]    index_i,
    output logic [Width-1:0]            word_o
);
  assign word_o = words_i[index_i];
endmodule
