// One array's blocks in the two rounds that wait between the scheduler and the arrays.
module dynax_block_queue #(
    parameter  int Rows      = 4,
    parameter  int SlotBits  = 8,
    parameter  int StripBits = 3,
    localparam int PairBits  = $clog2(Rows / 2)
) (
    input  logic                          clk_i,
    input  logic                          rst_ni,
    input  logic                          write_entry_i,
    input  logic [1:0]                    write_i,  // an even slot, and an odd one
    input  logic [1:0][PairBits-1:0]      pair_i,
    input  logic [1:0][SlotBits-1:0]      slot_i,
    input  logic [StripBits-1:0]          strip_i,
    output logic [1:0]                    used_o,   // by entry: the round has a block here
    output logic [1:0][StripBits-1:0]     strips_o,
    input  logic                          read_entry_i,
    input  logic                          pop_i,
    output logic [Rows-1:0]               valid_o,
    output logic [Rows-1:0][SlotBits-1:0] slots_o
);
  logic [1:0][Rows-1:0] valid_q, writes;
  logic [1:0][Rows-1:0][SlotBits-1:0] slots_q;

  always_comb begin
    for (int entry = 0; entry < 2; entry++) begin
      used_o[entry] = valid_q[entry][0];
      for (int s = 0; s < Rows; s++) begin
        writes[entry][s] = write_i[s%2] && pair_i[s%2] == PairBits'(s / 2)
            && write_entry_i == 1'(entry);
      end
    end
  end

  always_ff @(posedge clk_i) begin
    for (int entry = 0; entry < 2; entry++) begin
      if (!rst_ni || pop_i || write_i != '0) begin
        valid_q[entry] <= !rst_ni || pop_i && read_entry_i == 1'(entry) ? '0
                        : valid_q[entry] | writes[entry];
      end
      if (writes[entry][0]) strips_o[entry] <= strip_i;
      for (int s = 0; s < Rows; s++) if (writes[entry][s]) slots_q[entry][s] <= slot_i[s%2];
    end
  end

  assign valid_o = read_entry_i ? valid_q[1] : valid_q[0];
  assign slots_o = read_entry_i ? slots_q[1] : slots_q[0];
endmodule
