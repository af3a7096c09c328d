// The read half of the AXI4 master. It turns each request of the core into a burst for each row,
// with any number outstanding. The core asks only for rows that it has room for, so read data never
// waits.
module dynax_reader
  import dynax_pkg::*;
#(
    parameter  int AddressBits = 32,
    parameter  int BusBits     = 64,
    parameter  int RowWidth    = 128,
    localparam int BeatBits    = $clog2(RowWidth / BusBits)
) (
    input  logic                                     clk_i,
    input  logic                                     rst_ni,
    input  logic                                     enable_i,  // else only finish what has begun
    output logic                                     idle_o,
    output logic                                     failed_o,  // an error response came
    input  logic [3:0][AddressBits-1:0]              bases_i,   // by tensor
    input  logic [3:0]                               pitch_i,   // log2 of the bytes from row to row
    // The core.
    input  logic                                     wanted_i,
    input  request_t                                 request_i,
    output tensor_t                                  tensor_o,
    output logic                                     valid_o,
    output logic [RowWidth/BusBits-1:0][BusBits-1:0] row_o,
    // The bus.
    output logic                                     arvalid_o,
    input  logic                                     arready_i,
    output logic [AddressBits-1:0]                   araddr_o,
    input  logic                                     rvalid_i,
    input  logic [BusBits-1:0]                       rdata_i,
    input  logic                                     rerror_i,
    input  logic                                     rlast_i
);
  count_t unsent_q, outstanding_q;
  logic [BeatBits-1:0] beat_q;
  logic accept, sent;

  assign idle_o = !arvalid_o && outstanding_q == '0 && !valid_o;
  assign accept = enable_i && idle_o && wanted_i;
  assign sent = arvalid_o && arready_i;
  assign failed_o = rvalid_i && rerror_i;

  always_ff @(posedge clk_i) begin
    if (accept || sent) begin
      araddr_o <= accept ? bases_i[request_i.tensor] + (AddressBits'(request_i.first) << pitch_i)
                         : araddr_o + (AddressBits'(1) << pitch_i);
      unsent_q <= accept ? request_i.count : unsent_q - 1'b1;
      arvalid_o <= accept || enable_i && unsent_q != count_t'(1);
    end
    if (accept) tensor_o <= request_i.tensor;
    if (rvalid_i) beat_q <= rlast_i ? '0 : beat_q + 1'b1;
    for (int i = 0; i < RowWidth / BusBits; i++) begin
      if (rvalid_i && beat_q == BeatBits'(i)) row_o[i] <= rdata_i;
    end
    valid_o <= rvalid_i && rlast_i;
    outstanding_q <= outstanding_q + count_t'(sent) - count_t'(rvalid_i && rlast_i);
    if (!rst_ni) {arvalid_o, beat_q, valid_o, outstanding_q} <= '0;
  end
endmodule
