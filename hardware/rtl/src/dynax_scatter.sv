// Sends each of some slots' words to the row that the slot serves. No two of the
// slots serve the same row, and a row that none serves gets zero.
module dynax_scatter #(
    parameter int Width = 8,
    parameter int Slots = 2,
    parameter int Rows  = 8
) (
    input  logic [Slots-1:0]                   valid_i,
    input  logic [Slots-1:0][$clog2(Rows)-1:0] rows_i,
    input  logic [Slots-1:0][Width-1:0]        words_i,
    output logic [Rows-1:0][Width-1:0]         words_o
);
  logic [$clog2(Rows):0] targets[Slots];
  logic [Width-1:0] words[Slots];

  always_comb begin
    logic [Width-1:0] word;
    for (int s = 0; s < Slots; s++) {targets[s], words[s]} = {!valid_i[s], rows_i[s], words_i[s]};
    for (int r = 0; r < Rows; r++) begin
      word = '0;
      for (int s = 0; s < Slots; s++) begin
        word |= targets[s] == ($clog2(Rows) + 1)'(r) ? words[s] : '0;
      end
      words_o[r] = word;
    end
  end
endmodule
