// An execution array, and the crossbar that takes its partial sums to their queries. A query has at
// most two slots in a block, and they are neighbours, so one is even and one odd.
module dynax_array
  import dynax_pkg::*;
#(
    parameter  int Rows        = 4,
    parameter  int Columns     = 2,
    parameter  int M           = 8,
    parameter  int HeadSize    = 8,
    parameter  int WindowRows  = 8,
    localparam int RowBits     = $clog2(WindowRows),
    localparam int SlotBits    = RowBits + Columns * (1 + $clog2(M)),
    localparam int PartialBits = KeptBits + $clog2(Columns)
) (
    input  logic                                   clk_i,
    input  row_control_t                           control_i,
    input  logic [Columns-1:0]                     scale_i,
    input  logic [Columns-1:0]                     weigh_i,
    input  shift_t                                 score_shift_i,
    input  logic [Rows-1:0]                        valid_i,
    input  logic [Rows-1:0][SlotBits-1:0]          slots_i,
    input  logic [WindowRows*DataBits-1:0]         queries_i,
    input  logic [M*DataBits-1:0]                  strip_i,
    output logic [1:0][WindowRows*PartialBits-1:0] partials_o  // of the even slots, and the odd
);
  localparam int PartRows = WindowRows > 16 ? 16 : 4;  // the crossbar is built in parts of so many

  for (genvar parity = 0; parity < 2; parity++) begin : g_half
    logic [Rows/2-1:0] valid;
    logic [Rows/2-1:0][RowBits-1:0] rows;
    logic [Rows/2-1:0][PartialBits-1:0] partials;

    for (genvar i = 0; i < Rows / 2; i++) begin : g_row
      dynax_execute_row #(
          .Columns(Columns), .M(M), .HeadSize(HeadSize), .WindowRows(WindowRows)
      ) u_row (
          .clk_i, .control_i, .scale_i, .weigh_i, .score_shift_i,
          .valid_i(valid_i[2*i+parity]), .slot_i(slots_i[2*i+parity]), .queries_i, .strip_i,
          .valid_o(valid[i]), .row_o(rows[i]), .partial_o(partials[i])
      );
    end

    for (genvar part = 0; part < WindowRows / PartRows; part++) begin : g_part
      logic [Rows/2-1:0] within_part;
      logic [Rows/2-1:0][$clog2(PartRows)-1:0] places;

      always_comb begin
        for (int i = 0; i < Rows / 2; i++) begin
          within_part[i] = valid[i] && rows[i] >> $clog2(PartRows) == RowBits'(part);
          places[i] = rows[i][$clog2(PartRows)-1:0];
        end
      end

      dynax_scatter #(.Width(PartialBits), .Slots(Rows / 2), .Rows(PartRows)) u_scatter (
          .valid_i(within_part), .rows_i(places), .words_i(partials),
          .words_o(partials_o[parity][part*PartRows*PartialBits+:PartRows*PartialBits])
      );
    end
  end
endmodule
