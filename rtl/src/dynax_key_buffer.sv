// The key and value ports, and a whole head's keys and values. Each array is given one column of
// its strip a cycle: of the keys after it starts, and of the values after it weighs its scores.
module dynax_key_buffer
  import dynax_pkg::*;
#(
    parameter  int HeadSize  = 8,
    parameter  int M         = 8,
    parameter  int MaxKeys   = 64,
    parameter  int Arrays    = 2,
    localparam int StripBits = $clog2(MaxKeys / M)
) (
    input  logic                              clk_i,
    input  logic                              rst_ni,
    input  count_t                            head_keys_i,
    input  logic                              key_valid_i,
    output logic                              key_ready_o,
    input  logic [HeadSize*DataBits-1:0]      key_i,
    output count_t                            keys_o,   // how many are in
    input  logic                              value_valid_i,
    output logic                              value_ready_o,
    input  logic [HeadSize*DataBits-1:0]      value_i,
    output count_t                            values_o,
    input  logic [Arrays-1:0]                 start_i,
    input  logic [StripBits-1:0]              strip_i,  // of the block that starts
    input  logic [Arrays-1:0]                 weighing_i,
    output logic [Arrays-1:0][M*DataBits-1:0] elements_o
);
  localparam int LaneBits = $clog2(M);

  logic key_write, value_write;
  logic [Arrays-1:0] first_key_q, first_value_q;
  logic [Arrays-1:0][StripBits-1:0] strips_d, strips_q;
  logic [StripBits-1:0] value_strip;

  assign key_ready_o = rst_ni && keys_o != head_keys_i;
  assign value_ready_o = rst_ni && values_o != head_keys_i;
  assign key_write = key_valid_i && key_ready_o;
  assign value_write = value_valid_i && value_ready_o;

  always_comb begin
    value_strip = '0;
    for (int a = 0; a < Arrays; a++) begin
      strips_d[a] = start_i[a] ? strip_i : strips_q[a];
      if (weighing_i[a]) value_strip |= strips_q[a];
    end
  end

  always_ff @(posedge clk_i) begin
    keys_o <= rst_ni ? keys_o + CountBits'(key_write) : '0;
    values_o <= rst_ni ? values_o + CountBits'(value_write) : '0;
    first_key_q <= start_i;
    first_value_q <= weighing_i;
    strips_q <= strips_d;
  end

  for (genvar lane = 0; lane < M; lane++) begin : g_lane
    logic [Arrays-1:0][DataBits-1:0] elements;

    dynax_key_lane #(.HeadSize(HeadSize), .Strips(MaxKeys / M), .Arrays(Arrays)) u_lane (
        .clk_i,
        .key_write_i(key_write && keys_o[LaneBits-1:0] == LaneBits'(lane)),
        .key_write_strip_i(keys_o[LaneBits+:StripBits]), .key_i,
        .value_write_i(value_write && values_o[LaneBits-1:0] == LaneBits'(lane)),
        .value_write_strip_i(values_o[LaneBits+:StripBits]), .value_i,
        .key_strip_i(strip_i), .value_strip_i(value_strip),
        .first_key_i(first_key_q), .first_value_i(first_value_q), .elements_o(elements)
    );

    for (genvar a = 0; a < Arrays; a++) begin : g_array
      assign elements_o[a][lane*DataBits+:DataBits] = elements[a];
    end
  end

`ifndef SYNTHESIS
  one_reader_each :
  assert property (@(posedge clk_i) rst_ni |-> $onehot0(start_i) && $onehot0(weighing_i));
`endif
endmodule
