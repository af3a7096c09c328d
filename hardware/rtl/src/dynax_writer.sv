// The write half of the AXI4 master. Each output row is one burst, sent straight from the core's
// register. Up to 255 bursts may wait for their responses.
module dynax_writer #(
    parameter  int AddressBits = 32,
    parameter  int BusBits     = 64,
    parameter  int RowWidth    = 128,
    localparam int BeatBits    = $clog2(RowWidth / BusBits)
) (
    input  logic                                     clk_i,
    input  logic                                     rst_ni,
    input  logic                                     restart_i,  // the next row is the first
    input  logic                                     enable_i,   // else only finish what has begun
    output logic                                     idle_o,
    output logic                                     failed_o,   // an error response came
    input  logic [AddressBits-1:0]                   base_i,
    input  logic [3:0]                               pitch_i,    // log2 of the bytes from row to row
    input  logic [BeatBits-1:0]                      last_beat_i,
    // The core.
    input  logic                                     valid_i,
    output logic                                     ready_o,
    input  logic [RowWidth/BusBits-1:0][BusBits-1:0] row_i,
    // The bus.
    output logic                                     awvalid_o,
    input  logic                                     awready_i,
    output logic [AddressBits-1:0]                   awaddr_o,
    output logic                                     wvalid_o,
    input  logic                                     wready_i,
    output logic [BusBits-1:0]                       wdata_o,
    output logic                                     wlast_o,
    input  logic                                     bvalid_i,
    input  logic                                     berror_i
);
  logic begun_q, addressed_q, written_q, offering, addressed, written;
  logic [BeatBits-1:0] beat_q;
  logic [7:0] outstanding_q;

  assign offering = begun_q || valid_i && enable_i && !(&outstanding_q);
  assign awvalid_o = offering && !addressed_q;
  assign wvalid_o = offering && !written_q;
  assign wdata_o = row_i[beat_q];
  assign wlast_o = beat_q == last_beat_i;
  assign addressed = addressed_q || awvalid_o && awready_i;
  assign written = written_q || wvalid_o && wready_i && wlast_o;
  assign ready_o = addressed && written;
  assign idle_o = !offering && outstanding_q == '0;
  assign failed_o = bvalid_i && berror_i;

  always_ff @(posedge clk_i) begin
    if (restart_i || ready_o) begin
      awaddr_o <= restart_i ? base_i : awaddr_o + (AddressBits'(1) << pitch_i);
    end
    if (wvalid_o && wready_i) beat_q <= wlast_o ? '0 : beat_q + 1'b1;
    {begun_q, addressed_q, written_q} <= ready_o ? '0 : {offering, addressed, written};
    outstanding_q <= outstanding_q + 8'(ready_o) - 8'(bvalid_i);
    if (!rst_ni) {begun_q, addressed_q, written_q, beat_q, outstanding_q} <= '0;
  end
endmodule
