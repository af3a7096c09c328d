// The keys and values at one position of every strip. An array reads a whole row when its scores
// or its values begin, and then takes it an element a cycle. Blocks start in different cycles, so
// the arrays share one read port on each memory.
module dynax_key_lane
  import dynax_pkg::*;
#(
    parameter int HeadSize = 8,
    parameter int Strips   = 8,
    parameter int Arrays   = 2
) (
    input  logic                            clk_i,
    input  logic                            key_write_i,
    input  logic [$clog2(Strips)-1:0]       key_write_strip_i,
    input  logic [HeadSize*DataBits-1:0]    key_i,
    input  logic                            value_write_i,
    input  logic [$clog2(Strips)-1:0]       value_write_strip_i,
    input  logic [HeadSize*DataBits-1:0]    value_i,
    input  logic [$clog2(Strips)-1:0]       key_strip_i,
    input  logic [$clog2(Strips)-1:0]       value_strip_i,
    // The arrays that gave key_strip_i and value_strip_i in the last cycle.
    input  logic [Arrays-1:0]               first_key_i,
    input  logic [Arrays-1:0]               first_value_i,
    output logic [Arrays-1:0][DataBits-1:0] elements_o
);
  localparam int Width = HeadSize * DataBits;

  logic [Width-1:0] key, value;

  dynax_ram #(.Width(Width), .Depth(Strips)) u_keys (
      .clk_i, .write_i(key_write_i), .write_address_i(key_write_strip_i), .write_data_i(key_i),
      .read_address_i(key_strip_i), .read_data_o(key)
  );

  dynax_ram #(.Width(Width), .Depth(Strips)) u_values (
      .clk_i, .write_i(value_write_i), .write_address_i(value_write_strip_i),
      .write_data_i(value_i), .read_address_i(value_strip_i), .read_data_o(value)
  );

  for (genvar a = 0; a < Arrays; a++) begin : g_array
    logic [Width-1:0] row;
    logic [Width-DataBits-1:0] rest_q;

    assign row = first_key_i[a] ? key : first_value_i[a] ? value : Width'(rest_q);
    assign elements_o[a] = row[DataBits-1:0];
    always_ff @(posedge clk_i) rest_q <= row[Width-1:DataBits];
  end
endmodule
