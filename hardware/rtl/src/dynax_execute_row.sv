// One slot of a block: a query, broadcast to Columns PEs, which share an exponent unit. It passes
// twice over their scores, first to find the highest exponent and then to weigh each against it.
// The row's adder tree gives the partial denominator, and then a partial numerator a cycle.
module dynax_execute_row
  import dynax_pkg::*;
#(
    parameter  int Columns     = 2,
    parameter  int M           = 8,
    parameter  int HeadSize    = 8,
    parameter  int WindowRows  = 8,
    localparam int RowBits     = $clog2(WindowRows),
    localparam int SlotBits    = RowBits + Columns * (1 + $clog2(M)),
    localparam int PartialBits = KeptBits + $clog2(Columns)
) (
    input  logic                           clk_i,
    input  row_control_t                   control_i,
    input  logic [Columns-1:0]             scale_i,
    input  logic [Columns-1:0]             weigh_i,
    input  shift_t                         score_shift_i,
    input  logic                           valid_i,
    input  logic [SlotBits-1:0]            slot_i,
    input  logic [WindowRows*DataBits-1:0] queries_i,  // a column of the window, or its exponents
    input  logic [M*DataBits-1:0]          strip_i,
    // To the merge: first {1, exponent}, and then the partial sums.
    output logic                           valid_o,
    output logic [RowBits-1:0]             row_o,
    output logic [PartialBits-1:0]         partial_o
);
  localparam int ScoreBits = 2 * DataBits + $clog2(HeadSize);
  localparam int TreeBits = PartialBits + DroppedBits;

  logic [RowBits-1:0] row_q;
  logic [Columns-1:0] used_q;
  logic [Columns-1:0][$clog2(M)-1:0] keys_q;
  data_t query_d, query_q;
  logic [Columns-1:0][ScoreBits-1:0] sums;
  logic [ScoreBits-1:0] score;
  exponent_t exponent_d, exponent_q, highest_q;
  logic [FractionBits-1:0] fraction_d, fraction_q;
  logic [WeightBits-1:0] power, weight;
  shift_t shift_q;
  logic signed [TreeBits-1:0] tree;
  logic [PartialBits:0] halves;

  dynax_pick #(.Width(DataBits), .Count(WindowRows)) u_pick (
      .words_i(queries_i), .index_i(row_q), .word_o(query_d)
  );

  for (genvar c = 0; c < Columns; c++) begin : g_pe
    dynax_execute_pe #(.M(M), .ScoreBits(ScoreBits)) u_pe (
        .clk_i, .control_i, .used_i(used_q[c]), .key_i(keys_q[c]), .strip_i, .query_i(query_q),
        .weigh_i(weigh_i[c]), .weight_i(weight), .sum_o(sums[c])
    );
  end

  always_comb begin
    score = '0;
    for (int c = 0; c < Columns; c++) score |= scale_i[c] ? sums[c] : '0;
  end

  dynax_octaves #(.ScoreBits(ScoreBits), .ShiftBits(5)) u_octaves (
      .score_i(score), .shift_i(score_shift_i), .exponent_o(exponent_d), .fraction_o(fraction_d)
  );

  dynax_power #(.Bits(WeightBits)) u_power (.fraction_i(fraction_q), .value_o(power));

  assign weight = power >> distance(exponent_q, highest_q);

  // The tree sees zeros while the scores build, so that it does not switch with them.
  always_comb begin
    logic signed [DataBits+WeightBits-1:0] product;
    tree = '0;
    for (int c = 0; c < Columns; c++) begin
      product = control_i.emit ? sums[c][DataBits+WeightBits-1:0] : '0;
      tree += TreeBits'(product);
    end
  end

  assign halves = (PartialBits + 1)'(tree >>> (DroppedBits - 1) >>> shift_q);

  always_ff @(posedge clk_i) begin
    if (control_i.load && valid_i) {row_q, keys_q} <= {slot_i[SlotBits-1-:RowBits],
                                                       slot_i[$bits(keys_q)-1:0]};
    if (control_i.load) used_q <= valid_i ? slot_i[$bits(keys_q)+:Columns] : '0;
    if (control_i.take_query && used_q[0]) query_q <= query_d;
    // A PE without a key leaves the last exponent in place, which cannot raise the highest.
    if ((scale_i & used_q) != '0) {exponent_q, fraction_q} <= {exponent_d, fraction_d};
    if (control_i.first_rank || control_i.rank && exponent_q > highest_q) highest_q <= exponent_q;
    if (control_i.align) shift_q <= distance(highest_q, query_q);
    if (control_i.send) {valid_o, row_o} <= {used_q[0], row_q};
    if (control_i.send || control_i.emit && valid_o) begin
      partial_o <= control_i.send ? PartialBits'({1'b1, highest_q})
                                  : halves[PartialBits:1] + PartialBits'(halves[0]);
    end
  end
endmodule
