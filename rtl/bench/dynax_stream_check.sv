// The rules of a valid/ready stream: an offer stands, unchanged, until it is taken.
module dynax_stream_check #(
    parameter int Width = 8
) (
    input logic             clk_i,
    input logic             rst_ni,
    input logic             valid_i,
    input logic             ready_i,
    input logic [Width-1:0] data_i
);
  offer_stands :
  assert property (@(posedge clk_i) disable iff (!rst_ni) valid_i && !ready_i |=> valid_i);

  data_holds :
  assert property (@(posedge clk_i) disable iff (!rst_ni) valid_i && !ready_i |=> $stable(data_i));
endmodule
