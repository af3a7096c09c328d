// Delays a word and its valid flag. A stage is clocked only when a valid word enters it.
module dynax_delay #(
    parameter int Width  = 8,
    parameter int Cycles = 1
) (
    input  logic             clk_i,
    input  logic             rst_ni,
    input  logic             valid_i,
    input  logic [Width-1:0] data_i,
    output logic             valid_o,
    output logic [Width-1:0] data_o
);
  if (Cycles == 0) begin : g_wire
    logic unused;

    assign {valid_o, data_o, unused} = {valid_i, data_i, clk_i & rst_ni};
  end else begin : g_line
    logic [Cycles-1:0] valid_q;
    logic [Cycles:0] valid;
    logic [Cycles-1:0][Width-1:0] data_q;
    logic [Cycles:0][Width-1:0] data;

    assign valid = {valid_q, valid_i};
    assign data = {data_q, data_i};
    assign {valid_o, data_o} = {valid[Cycles], data[Cycles]};

    always_ff @(posedge clk_i) begin
      valid_q <= rst_ni ? valid[Cycles-1:0] : '0;
      for (int i = 0; i < Cycles; i++) if (valid[i]) data_q[i] <= data[i];
    end
  end
endmodule
