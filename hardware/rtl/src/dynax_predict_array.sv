// The prediction array, with a top-N chain and a group sum at the end of each row. Keys move down
// a row a cycle, so the rows finish a group one after another and share the outputs: row r's
// ranking and sum appear 3 + N + r cycles after the group's last key came in.
module dynax_predict_array
  import dynax_pkg::*;
#(
    parameter  int Rows      = 4,
    parameter  int Columns   = 4,
    parameter  int Bits      = 4,
    parameter  int Pruning   = 2,
    parameter  int N         = 4,
    parameter  int M         = 8,
    localparam int KeyBits   = $clog2(M),
    localparam int GroupBits = TermBits + KeyBits,
    localparam int KeyWidth  = Columns * Pruning * Bits
) (
    input  logic                                      clk_i,
    input  logic                                      rst_ni,
    input  logic [15:0]                               estimate_factor_i,
    input  logic [5:0]                                estimate_shift_i,
    input  logic                                      valid_i,
    input  logic                                      first_i,        // of a band
    input  logic [KeyBits-1:0]                        place_i,        // in its group
    input  logic [$clog2(Rows):0]                     hidden_rows_i,
    input  logic [KeyWidth-1:0]                       key_i,
    input  logic [Columns*($clog2(Pruning)+Bits)-1:0] query_i,        // r cycles after first_i
    output logic [N*KeyBits-1:0]                      ranked_o,
    output logic [ExponentBits+GroupBits-1:0]         sum_o
);
  localparam int EstimateBits = 2 * Bits + $clog2(Columns);
  localparam int Stages = Rows + 3;  // row r takes a key at stage r, and ranks it at r + 3

  typedef struct packed {
    logic [KeyBits-1:0] place;
    logic [$clog2(Rows):0] hidden_rows;
  } tag_t;

  logic [Stages-1:0] valid, last;
  logic [Stages-2:0] valid_q;
  logic [Rows-1:0] first;
  logic [Rows-2:0] first_q;
  tag_t [Stages-1:0] tags;
  tag_t [Stages-2:0] tags_q;
  logic [KeyWidth-1:0] keys[Rows+1];
  logic [N*KeyBits-1:0] rankings[Rows];
  logic [ExponentBits+GroupBits-1:0] sums[Rows], sum;
  logic unused, unused_valid;

  assign valid = {valid_q, valid_i};
  assign first = {first_q, valid_i && first_i};
  assign tags = {tags_q, place_i, hidden_rows_i};
  assign keys[0] = key_i;
  assign unused = ^{keys[Rows], last[2:0]};

  always_comb for (int i = 0; i < Stages; i++) last[i] = valid[i] && &tags[i].place;

  always_ff @(posedge clk_i) begin
    valid_q <= rst_ni ? valid[Stages-2:0] : '0;
    first_q <= first[Rows-2:0];
    if (valid != '0) tags_q <= tags[Stages-2:0];
  end

  for (genvar r = 0; r < Rows; r++) begin : g_row
    logic [EstimateBits-1:0] estimate;
    logic visible;

    assign visible = valid[r+3] && tags[r+3].hidden_rows <= ($clog2(Rows) + 1)'(r);

    dynax_predict_row #(.Columns(Columns), .Bits(Bits), .Pruning(Pruning)) u_row (
        .clk_i, .valid_i(valid[r+:3]), .load_i(first[r]), .query_i,
        .key_i(keys[r]), .key_o(keys[r+1]), .estimate_o(estimate)
    );

    dynax_top_n #(.N(N), .M(M), .EstimateBits(EstimateBits)) u_top_n (
        .clk_i, .rst_ni, .visible_i(visible), .last_i(last[r+3]),
        .estimate_i(estimate), .key_i(tags[r+3].place), .ranked_o(rankings[r])
    );

    dynax_group_sum #(.EstimateBits(EstimateBits), .GroupBits(GroupBits)) u_sum (
        .clk_i, .rst_ni, .factor_i(estimate_factor_i), .shift_i(estimate_shift_i),
        .visible_i(visible), .last_i(last[r+3]), .estimate_i(estimate), .sum_o(sums[r])
    );
  end

  always_comb begin
    {ranked_o, sum} = '0;
    for (int r = 0; r < Rows; r++) {ranked_o, sum} |= {rankings[r], sums[r]};
  end

  dynax_delay #(.Width(ExponentBits + GroupBits), .Cycles(N - 3)) u_wait_for_ranking (
      .clk_i, .rst_ni, .valid_i(1'b1), .data_i(sum), .valid_o(unused_valid), .data_o(sum_o)
  );
endmodule
