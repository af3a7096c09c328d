// The numerators and the denominator of the query at one row of the window: an online softmax whose
// maximum is a whole exponent. Every slot of a round is aligned to that exponent before it gets
// here, so the lane needs one shifter, for its own sums. There are two banks, so that one window is
// divided while the next is executed.
module dynax_merge_lane
  import dynax_pkg::*;
#(
    parameter  int Inputs      = 4,
    parameter  int HeadSize    = 8,
    parameter  int PartialBits = 19,
    parameter  int SumBits     = 31,
    localparam int AddressBits = $clog2(HeadSize) + 1
) (
    input  logic                               clk_i,
    input  lane_control_t                      control_i,
    input  logic [AddressBits-1:0]             read_address_i,
    input  logic [AddressBits-1:0]             write_address_i,
    input  logic [Inputs-1:0][PartialBits-1:0] partials_i,
    output exponent_t                          exponent_o,
    // The divider, which reads the bank that is not in use.
    input  logic                               divide_read_i,
    input  logic                               divide_bank_i,
    input  logic [AddressBits-1:0]             divide_address_i,
    output logic [SumBits-1:0]                 divide_sum_o  // a cycle later, and else zero
);
  localparam int GatherBits = PartialBits + $clog2(Inputs);

  logic [Inputs-1:0][ExponentBits-1:0] highest;
  logic [Inputs-1:0] offers;
  logic signed [GatherBits-1:0] gathered_d, gathered_q;
  logic [1:0][SumBits-1:0] stored;
  logic signed [SumBits-1:0] so_far, sum;
  logic [1:0] filled_q, divided_q;  // by bank; numerators are never cleared, but read as zero
  logic present_q, resumes_q;
  shift_t shift_q;
  exponent_t offered;

  // The comparators see zeros except in their one cycle, so that they do not switch with the sums.
  always_comb begin
    {offers, highest} = '0;
    for (int i = 0; i < Inputs; i++) begin
      {offers[i], highest[i]} = control_i.compare ? partials_i[i][ExponentBits:0] : '0;
    end
    for (int half = Inputs / 2; half > 0; half /= 2) begin
      for (int i = 0; i < half; i++) if (highest[i+half] > highest[i]) highest[i] = highest[i+half];
    end
  end

  always_comb begin
    gathered_d = '0;
    for (int i = 0; i < Inputs; i++) gathered_d += GatherBits'($signed(partials_i[i]));
  end

  assign offered = gathered_q[ExponentBits-1:0];
  assign so_far = !resumes_q ? '0 : control_i.bank ? stored[1] : stored[0];
  assign sum = (so_far >>> shift_q) + SumBits'(gathered_q);
  assign divide_sum_o = (divided_q[0] ? stored[0] : '0) | (divided_q[1] ? stored[1] : '0);

  always_ff @(posedge clk_i) begin
    if (control_i.compare) present_q <= offers != '0;
    if (control_i.compare || control_i.gather && present_q) begin
      gathered_q <= control_i.compare ? GatherBits'(highest[0]) : gathered_d;
    end
    if (control_i.raise && present_q) begin
      resumes_q <= filled_q[control_i.bank];
      shift_q <= offered > exponent_o ? distance(exponent_o, offered) : '0;
      exponent_o <= filled_q[control_i.bank] && exponent_o > offered ? exponent_o : offered;
    end
    if (control_i.clear || control_i.raise && present_q) filled_q[control_i.bank] <= !control_i.clear;
    divided_q <= 2'(divide_read_i) << divide_bank_i & filled_q;
  end

  for (genvar b = 0; b < 2; b++) begin : g_bank
    logic executes, divides;

    assign executes = present_q && control_i.bank == 1'(b);
    assign divides = divide_read_i && divide_bank_i == 1'(b);

    dynax_ram #(.Width(SumBits), .Depth(HeadSize + 1)) u_ram (
        .clk_i, .write_i(executes && control_i.add), .write_address_i, .write_data_i(sum),
        .read_i(divides || executes && control_i.gather && resumes_q),
        .read_address_i(divides ? divide_address_i : read_address_i), .read_data_o(stored[b])
    );
  end
endmodule
