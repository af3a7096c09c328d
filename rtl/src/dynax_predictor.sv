// Turns queries and keys into the pattern: query pruning, the prediction array and both pruning
// steps. It gives each row of a band the kept keys of one group a cycle.
module dynax_predictor
  import dynax_pkg::*;
#(
    parameter int Rows       = 4,
    parameter int Columns    = 4,
    parameter int Bits       = 4,
    parameter int Pruning    = 2,
    parameter int N          = 4,
    parameter int M          = 8,
    parameter int WindowRows = 8,
    parameter int MaxKeys    = 64
) (
    input  logic                                clk_i,
    input  logic                                rst_ni,
    input  shape_t                              shape_i,
    input  count_t                              head_size_i,
    input  logic [FactorBits-1:0]               query_factor_i,
    input  logic [FactorBits-1:0]               key_factor_i,
    input  logic [DataBits-1:0]                 estimate_factor_i,
    input  logic [ShiftBits-1:0]                estimate_shift_i,
    input  logic [ShareBits-1:0]                high_share_i,
    input  logic [ShareBits-1:0]                low_share_i,
    // The rows that are in, and the key that arrives in this cycle.
    input  count_t                              queries_i,
    input  count_t                              keys_i,
    input  logic                                key_write_i,
    input  logic [Columns*Pruning*DataBits-1:0] key_i,
    // One column of a window of the query buffer.
    output bank_t                               bank_o,
    output logic [$clog2(Columns*Pruning)-1:0]  column_o,
    input  logic [WindowRows-1:0][DataBits-1:0] elements_i,
    // The pattern.
    output logic                                kept_valid_o,
    output logic [$clog2(MaxKeys/M)-1:0]        group_o,
    output logic [Rows-1:0][M-1:0]              kept_o,
    output logic                                selected_o  // the band is complete
);
  localparam int TagBits = $clog2(Pruning);
  localparam int BandBits = $clog2(WindowRows / Rows);
  localparam int GroupBits = $clog2(MaxKeys / M);
  localparam int KeyWidth = Columns * Pruning * Bits;
  localparam int EstimateBits = 2 * Bits + $clog2(Columns);

  count_t first_row, column;
  logic [$clog2(MaxKeys)-1:0] key;
  logic [GroupBits-1:0] read_group;
  logic start, load, key_valid, select;
  logic [BandBits-1:0] band;  // within its window
  logic [Columns-1:0] load_q;
  logic [Rows+Columns-1:0] key_valid_q;
  logic [KeyWidth-1:0] skewed_key;

  dynax_predict_control #(
      .Rows(Rows), .M(M), .MaxKeys(MaxKeys), .Drain(Rows + Columns + N)
  ) u_control (
      .clk_i, .rst_ni, .shape_i, .head_size_i, .queries_i, .keys_i,
      .first_row_o(first_row), .start_o(start), .load_o(load), .column_o(column),
      .key_valid_o(key_valid), .key_o(key),
      .select_o(select), .read_group_o(read_group), .write_o(kept_valid_o), .selected_o
  );

  dynax_narrow_keys #(.Columns(Columns), .Bits(Bits), .Pruning(Pruning), .MaxKeys(MaxKeys)) u_keys (
      .clk_i, .factor_i(key_factor_i),
      .write_i(key_write_i), .write_key_i($clog2(MaxKeys)'(keys_i)), .row_i(key_i),
      .read_key_i(key), .skewed_o(skewed_key)
  );

  assign band = first_row[$clog2(Rows)+:BandBits];
  assign column_o = $clog2(Columns * Pruning)'(column);

  always_ff @(posedge clk_i) begin
    // A PE takes its run's best element so far, so a short last run needs no care.
    load_q <= Columns'(load) << (column >> TagBits);
    key_valid_q <= rst_ni ? {key_valid_q[Rows+Columns-2:0], key_valid} : '0;
    group_o <= read_group;
    if (load && column + 1'b1 == head_size_i && &band) bank_o <= next_query_bank(bank_o);
    if (!rst_ni) bank_o <= '0;
  end

  for (genvar r = 0; r < Rows; r++) begin : g_row
    logic [WindowRows/Rows-1:0][DataBits-1:0] candidates;
    logic [Bits-1:0] element;
    logic [TagBits-1:0] tag;
    logic [KeyWidth-1:0] key_above;
    logic [EstimateBits-1:0] estimate;
    /* verilator lint_off UNUSEDSIGNAL */
    logic [KeyWidth-1:0] key_below;  // nothing lies below the last row
    /* verilator lint_on UNUSEDSIGNAL */

    for (genvar b = 0; b < WindowRows / Rows; b++) begin : g_band
      assign candidates[b] = elements_i[b*Rows+r];
    end

    if (r == 0) begin : g_first
      assign key_above = skewed_key;
    end else begin : g_later
      assign key_above = g_row[r-1].key_below;
    end

    dynax_query_pruner #(.Bits(Bits), .Pruning(Pruning)) u_pruner (
        .clk_i, .factor_i(query_factor_i),
        .element_i(candidates[band]), .position_i(column[TagBits-1:0]),
        .kept_o(element), .tag_o(tag)
    );

    dynax_predict_row #(
        .Columns(Columns), .Bits(Bits), .Pruning(Pruning), .EstimateBits(EstimateBits)
    ) u_row (
        .clk_i, .clear_i(start), .load_i(load_q), .element_i(element), .tag_i(tag),
        .key_i(key_above), .key_o(key_below), .estimate_o(estimate)
    );

    dynax_row_selector #(.N(N), .M(M), .MaxKeys(MaxKeys), .EstimateBits(EstimateBits)) u_selector (
        .clk_i, .rst_ni, .estimate_factor_i, .estimate_shift_i, .high_share_i, .low_share_i,
        .start_i(start), .visible_i(visible_keys(shape_i, first_row | CountBits'(r))),
        .valid_i(key_valid_q[r+Columns]), .estimate_i(estimate),
        .select_i(select), .group_i(read_group), .kept_o(kept_o[r])
    );
  end
endmodule
