// An AXI4-Lite slave over 64 words of 32 bits. Words from FirstSetting on are settings, which it
// stores; every other word is read from its parent. A write anywhere else but to the word Control,
// or to a setting while they are locked, changes nothing and is answered with SLVERR.
module dynax_registers #(
    parameter int Control      = 5,
    parameter int FirstSetting = 8,
    parameter int Settings     = 18
) (
    input  logic                      clk_i,
    input  logic                      rst_ni,
    input  logic                      locked_i,
    output logic [Settings-1:0][31:0] settings_o,
    output logic [2:0]                control_o,  // the low bits of Control, as it is written
    input  logic [63:0][31:0]         words_i,
    input  logic [63:0]               readable_i,
    // The bus, with addresses in words.
    input  logic                      awvalid_i,
    input  logic [5:0]                awaddr_i,
    input  logic                      wvalid_i,
    input  logic [3:0][7:0]           wdata_i,
    input  logic [3:0]                wstrb_i,
    output logic                      write_ready_o,  // for the address and the data together
    output logic                      bvalid_o,
    input  logic                      bready_i,
    output logic                      berror_o,
    input  logic                      arvalid_i,
    output logic                      arready_o,
    input  logic [5:0]                araddr_i,
    output logic                      rvalid_o,
    input  logic                      rready_i,
    output logic [31:0]               rdata_o,
    output logic                      rerror_o
);
  logic controls, sets;

  assign controls = write_ready_o && awaddr_i == 6'(Control);
  assign sets = write_ready_o && !locked_i && awaddr_i - 6'(FirstSetting) < 6'(Settings);
  assign control_o = controls && wstrb_i[0] ? wdata_i[0][2:0] : '0;
  assign arready_o = !rvalid_o;

  always_ff @(posedge clk_i) begin
    for (int i = 0; i < Settings; i++) begin
      for (int b = 0; b < 4; b++) begin
        if (!rst_ni || sets && awaddr_i == 6'(FirstSetting + i) && wstrb_i[b]) begin
          settings_o[i][8*b+:8] <= rst_ni ? wdata_i[b] : '0;
        end
      end
    end
    write_ready_o <= awvalid_i && wvalid_i && !write_ready_o && !bvalid_o;
    bvalid_o <= write_ready_o || bvalid_o && !bready_i;
    if (write_ready_o) berror_o <= !controls && !sets;
    rvalid_o <= rvalid_o ? !rready_i : arvalid_i;
    if (arvalid_i && arready_o) {rdata_o, rerror_o} <= {words_i[araddr_i], !readable_i[araddr_i]};
    if (!rst_ni) {write_ready_o, bvalid_o, rvalid_o} <= '0;
  end
endmodule
