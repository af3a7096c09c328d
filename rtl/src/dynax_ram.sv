// A memory with one write port and one clocked read port. A word can be asked for in the very
// cycle in which it is written.
module dynax_ram #(
    parameter int Width = 8,
    parameter int Depth = 4
) (
    input  logic                     clk_i,
    input  logic                     write_i,
    input  logic [$clog2(Depth)-1:0] write_address_i,
    input  logic [Width-1:0]         write_data_i,
    input  logic [$clog2(Depth)-1:0] read_address_i,
    output logic [Width-1:0]         read_data_o  // a cycle after its address
);
  logic [Width-1:0] words[Depth];
  logic [$clog2(Depth)-1:0] address_q;

  always_ff @(posedge clk_i) begin
    if (write_i) words[write_address_i] <= write_data_i;
    address_q <= read_address_i;
  end

  assign read_data_o = words[address_q];
endmodule
