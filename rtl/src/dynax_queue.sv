// A first-in, first-out queue. When full, it takes a word in the cycle in which one leaves.
module dynax_queue #(
    parameter int Width = 8,
    parameter int Depth = 4   // a power of two
) (
    input  logic             clk_i,
    input  logic             rst_ni,
    input  logic             in_valid_i,
    output logic             in_ready_o,
    input  logic [Width-1:0] in_data_i,
    output logic             out_valid_o,
    input  logic             out_ready_i,
    output logic [Width-1:0] out_data_o
);
  localparam int Bits = $clog2(Depth);

  // One bit more than an address, to tell full from empty.
  logic [Bits:0] pushed_q, popped_q, popped_d;
  logic push;

  assign out_valid_o = rst_ni && pushed_q != popped_q;
  assign popped_d = popped_q + (Bits + 1)'(out_valid_o && out_ready_i);
  assign in_ready_o = pushed_q != {!popped_q[Bits], popped_q[Bits-1:0]} || out_ready_i;
  assign push = in_valid_i && in_ready_o;

  always_ff @(posedge clk_i) begin
    pushed_q <= rst_ni ? pushed_q + (Bits + 1)'(push) : '0;
    popped_q <= rst_ni ? popped_d : '0;
  end

  dynax_ram #(.Width(Width), .Depth(Depth)) u_ram (
      .clk_i,
      .write_i(push),
      .write_address_i(pushed_q[Bits-1:0]),
      .write_data_i(in_data_i),
      .read_address_i(popped_d[Bits-1:0]),
      .read_data_o(out_data_o)
  );
endmodule
