// Steps the predictor through a head, a band of Rows queries at a time: load the queries, stream
// the keys, drain. Then it counts through the band's groups, while the next band starts.
module dynax_predict_control
  import dynax_pkg::*;
#(
    parameter int Rows    = 4,
    parameter int M       = 8,
    parameter int MaxKeys = 64,
    parameter int Drain   = 12  // cycles from the last key to the last ranking
) (
    input  logic                         clk_i,
    input  logic                         rst_ni,
    input  shape_t                       shape_i,
    input  count_t                       head_size_i,
    input  count_t                       queries_i,    // how many are in
    input  count_t                       keys_i,
    output count_t                       first_row_o,  // of the band
    output logic                         start_o,      // the first cycle of loading
    output logic                         load_o,
    output count_t                       column_o,
    output logic                         key_valid_o,
    output logic [$clog2(MaxKeys)-1:0]   key_o,
    output logic                         select_o,     // the band was predicted in the last cycle
    output logic [$clog2(MaxKeys/M)-1:0] read_group_o,
    output logic                         write_o,      // the group read a cycle ago is decided
    output logic                         selected_o    // the band's last cycle of selection
);
  typedef enum logic [1:0] {Load, Stream, Draining} phase_t;

  phase_t phase_q;
  count_t step_q, end_row, band_keys_q, groups_q, group_q, group;
  logic stepping, last_step, predicted;

  assign end_row = least(first_row_o + CountBits'(Rows), shape_i.rows);
  assign load_o = phase_q == Load && first_row_o < shape_i.rows && queries_i >= end_row;
  assign start_o = load_o && step_q == '0;
  assign key_valid_o = phase_q == Stream && step_q < least(keys_i, band_keys_q);
  assign column_o = step_q;
  assign key_o = $clog2(MaxKeys)'(step_q);
  assign predicted = phase_q == Draining && last_step;

  always_comb begin
    case (phase_q)
      Load: {stepping, last_step} = {load_o, step_q + 1'b1 == head_size_i};
      Stream:
      {stepping, last_step} = {key_valid_o || band_keys_q == '0, step_q + 1'b1 >= band_keys_q};
      default: {stepping, last_step} = {1'b1, step_q == CountBits'(Drain - 1)};
    endcase
  end

  always_ff @(posedge clk_i) begin
    if (start_o) band_keys_q <= visible_keys(shape_i, end_row - 1'b1);
    if (stepping) step_q <= last_step ? '0 : step_q + 1'b1;
    if (stepping && last_step) begin
      case (phase_q)
        Load: phase_q <= Stream;
        Stream: phase_q <= Draining;
        default: phase_q <= Load;
      endcase
    end
    if (predicted) first_row_o <= first_row_o + CountBits'(Rows);
    if (!rst_ni) begin
      phase_q <= Load;
      step_q <= '0;
      first_row_o <= '0;
    end
  end

  assign group = select_o ? '0 : group_q;
  assign read_group_o = $clog2(MaxKeys / M)'(group);
  assign selected_o = (select_o || write_o) && group == groups_q;

  always_ff @(posedge clk_i) begin
    if (predicted) groups_q <= (band_keys_q + CountBits'(M - 1)) >> $clog2(M);
    group_q  <= group + 1'b1;
    select_o <= rst_ni && predicted;
    write_o  <= rst_ni && (select_o || write_o) && !selected_o;
  end

`ifndef SYNTHESIS
  selection_keeps_up :
  assert property (@(posedge clk_i) rst_ni && predicted |-> !select_o && !write_o);
`endif
endmodule
