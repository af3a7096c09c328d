// Divides each executed window, a chunk of Lanes elements a cycle. A chunk's denominator is read
// first, and its numerators 18 cycles later, when the reciprocal is there. The whole pipeline
// waits while its row cannot leave.
module dynax_divider
  import dynax_pkg::*;
#(
    parameter  int HeadSize   = 8,
    parameter  int Lanes      = 4,
    parameter  int WindowRows = 8,
    parameter  int SumBits    = 36,
    localparam int RowBits    = $clog2(WindowRows),
    localparam int ChunkBits  = $clog2(HeadSize / Lanes)
) (
    input  logic                              clk_i,
    input  logic                              rst_ni,
    input  count_t                            rows_i,
    input  logic [$clog2(HeadSize)-1:0]       last_column_i,
    input  count_t                            executed_i,   // windows
    output count_t                            divided_o,
    output logic                              finishing_o,  // one more ends in this cycle
    // The sums of window divided_o.
    output logic [RowBits-1:0]                denominator_row_o,
    input  logic [SumBits-DataBits-1:0]       denominator_i,
    output logic [RowBits-1:0]                numerator_row_o,
    output logic [ChunkBits-1:0]              numerator_chunk_o,
    input  logic [Lanes-1:0][SumBits-1:0]     numerators_i,
    // Output rows, with zeros past the head size.
    output logic                              valid_o,
    input  logic                              ready_i,
    output logic [HeadSize-1:0][DataBits-1:0] row_o
);
  localparam int Stages = 19;
  localparam int LaneBits = $clog2(Lanes);

  logic issued_q;  // the window's last chunk is in the pipeline
  logic enable, issue, last_chunk, last_row;
  logic [ChunkBits-1:0] chunk_q, final_chunk, leaving_chunk;
  logic [Stages-1:0] valid_q, closes_q;
  logic [Stages-1:0][ChunkBits-1:0] chunks_q;
  logic [Stages-2:0][RowBits-1:0] rows_q;

  assign final_chunk = last_column_i[LaneBits+:ChunkBits];
  assign issue = divided_o != executed_i && !issued_q;
  assign last_chunk = chunk_q == final_chunk;
  assign last_row = &denominator_row_o
      || (divided_o << RowBits | CountBits'(denominator_row_o)) + 1'b1 == rows_i;
  assign numerator_row_o = rows_q[Stages-2];
  assign numerator_chunk_o = chunks_q[Stages-2];
  assign leaving_chunk = chunks_q[Stages-1];
  assign valid_o = valid_q[Stages-1] && leaving_chunk == final_chunk;
  assign enable = !valid_o || ready_i;

  always_ff @(posedge clk_i) begin
    if (enable) begin
      valid_q  <= {valid_q[Stages-2:0], issue};
      closes_q <= {closes_q[Stages-2:0], last_row};
      chunks_q <= {chunks_q[Stages-2:0], chunk_q};
      rows_q   <= {rows_q[Stages-3:0], denominator_row_o};
    end
    if (enable && issue) begin
      chunk_q  <= last_chunk ? '0 : chunk_q + 1'b1;
      issued_q <= last_chunk && last_row;
      if (last_chunk) denominator_row_o <= last_row ? '0 : denominator_row_o + 1'b1;
    end
    finishing_o <= valid_o && ready_i && closes_q[Stages-1];
    if (finishing_o) begin
      divided_o <= divided_o + 1'b1;
      issued_q  <= 1'b0;
    end
    if (!rst_ni) {valid_q, chunk_q, issued_q, denominator_row_o, finishing_o, divided_o} <= '0;
  end

  logic [ShiftBits-1:0] length;
  logic [DataBits:0] reciprocal_d, reciprocal_q;
  logic [Lanes-1:0][DataBits-1:0] elements;
  logic [HeadSize-1:0][DataBits-1:0] row_q;

  dynax_reciprocal #(.Bits(SumBits - DataBits)) u_reciprocal (
      .clk_i, .enable_i(enable), .denominator_i, .length_o(length), .reciprocal_o(reciprocal_d)
  );

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    dynax_divide_lane #(.SumBits(SumBits)) u_lane (
        .clk_i, .enable_i(enable),
        .numerator_i(numerators_i[lane]), .shift_i(length - ShiftBits'(2)),
        .reciprocal_i(reciprocal_q), .element_o(elements[lane])
    );
  end

  for (genvar c = 0; c < HeadSize; c++) begin : g_column
    assign row_o[c] = c > int'(last_column_i) ? '0
                    : leaving_chunk == ChunkBits'(c / Lanes) ? elements[c%Lanes] : row_q[c];
  end

  always_ff @(posedge clk_i) begin
    if (enable) reciprocal_q <= reciprocal_d;
    row_q <= row_o;
  end
endmodule
