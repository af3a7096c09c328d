// Runs the execution arrays in lock step, a round at a time. Because they are all at the same
// column, one read of the query buffer and one update of the accumulators serves them all.
//
// A round is a train of steps: Load, a Score for each column, a gap, One, and a Value for each
// column. In the gap each row turns its scores into weights with its one exponent unit, and the
// merge raises each query's exponent. One multiplies the weights by a constant, which gives the
// denominator. A step passes down a pipeline, and each unit acts when it reaches its stage:
//
//   a             array a's keys or values are read from the key buffer
//   Pick - 2      the queries are read
//   Pick          each PE picks its operands
//   Pick + 1      multiplies
//   Pick + 2      each row sums its products, and aligns the sum to the query's exponent
//   Pick + 3      each lane of the merge sums its query's slots
//   Pick + 4      and adds that to its accumulator
module dynax_sequencer
  import dynax_pkg::*;
#(
    parameter  int Arrays     = 2,
    parameter  int Columns    = 2,
    parameter  int HeadSize   = 8,
    localparam int ColumnBits = $clog2(HeadSize)
) (
    input  logic                              clk_i,
    input  logic                              rst_ni,
    input  logic [ColumnBits-1:0]             last_column_i,  // one less than a multiple of Arrays
    // The next round.
    input  logic                              ready_i,
    input  logic                              entry_i,        // its place in the queue
    input  logic                              empty_i,
    input  logic                              opens_i,        // it is the first of its window
    input  logic                              ends_job_i,
    input  bank_t                             query_bank_i,
    input  logic                              output_bank_i,
    input  shift_t                            score_shift_i,
    output logic                              start_o,
    output logic                              executed_o,     // a job's last sum is written
    // The key buffer, for each array.
    output logic [Arrays-1:0]                 strip_load_o,
    output logic [Arrays-1:0]                 strip_entry_o,
    output logic [Arrays-1:0]                 strip_read_o,
    output logic [Arrays-1:0]                 strip_values_o,
    output logic [Arrays-1:0][ColumnBits-1:0] strip_column_o,
    output logic                              strip_ones_o,
    // The query buffer, and the register behind it, which may take the exponents instead.
    output logic                              query_read_o,
    output bank_t                             query_bank_o,
    output logic [ColumnBits-1:0]             query_column_o,
    output logic                              query_take_o,
    output logic                              exponents_o,
    // The rows.
    output row_control_t                      row_o,
    output logic [Columns-1:0]                scale_o,        // the PE whose score is scaled
    output logic [Columns-1:0]                weigh_o,        // the PE that takes its weight
    output shift_t                            score_shift_o,
    // The merge. The denominators lie at address HeadSize.
    output lane_control_t                     lane_o,
    output logic [ColumnBits:0]               read_address_o,
    output logic [ColumnBits:0]               write_address_o
);
  localparam int Pick = Arrays + 1;
  localparam int Stages = Pick + 5;
  // Long enough to pass twice over a row's scores, and to hear back from the merge.
  localparam int Gap = 2 * Columns + 1 > Columns + 5 ? 2 * Columns + 1 : Columns + 5;
  localparam int CounterBits = $clog2(HeadSize > Gap ? HeadSize : Gap);

  typedef enum logic [2:0] {Idle, Load, Score, Wait, One, Value} kind_t;

  typedef struct packed {
    logic [CounterBits-1:0] column;
    logic entry;
    logic empty;
    logic opens;
    logic ends_job;
    bank_t query_bank;
    logic output_bank;
    shift_t score_shift;
  } step_t;

  kind_t [Stages-1:0] kinds_q;
  step_t [Stages-1:0] steps_q;
  logic [Stages-1:0] closing;  // the round's last step is at this stage
  logic [Stages-1:0] last_column, sums;
  logic [Columns+Gap:1] after_q;  // so many cycles ago, the last Score was at Pick
  logic output_bank_q, unused;

  always_comb begin
    for (int i = 0; i < Stages; i++) begin
      last_column[i] = steps_q[i].column == CounterBits'(last_column_i);
      sums[i] = kinds_q[i] == One || kinds_q[i] == Value;
      closing[i] = kinds_q[i] == Value && last_column[i] || kinds_q[i] == Load && steps_q[i].empty;
    end
  end

  assign start_o = ready_i && (kinds_q[0] == Idle || closing[0]);
  assign executed_o = closing[Pick+4] && steps_q[Pick+4].ends_job;
  assign unused = ^{closing, sums, last_column, steps_q, after_q};

  always_ff @(posedge clk_i) begin
    if (kinds_q != '0) steps_q[Stages-1:1] <= steps_q[Stages-2:0];
    kinds_q[Stages-1:1] <= kinds_q[Stages-2:0];
    after_q <= {after_q[Columns+Gap-1:1], kinds_q[Pick] == Score && last_column[Pick]};
    steps_q[0].column <= steps_q[0].column + 1'b1;
    case (kinds_q[0])
      Load: {kinds_q[0], steps_q[0].column} <= {Score, CounterBits'(0)};
      Score: if (last_column[0]) {kinds_q[0], steps_q[0].column} <= {Wait, CounterBits'(0)};
      Wait: if (steps_q[0].column == CounterBits'(Gap - 1)) kinds_q[0] <= One;
      One: {kinds_q[0], steps_q[0].column} <= {Value, CounterBits'(0)};
      Value: ;
      default: steps_q[0].column <= '0;
    endcase
    if (closing[0]) kinds_q[0] <= Idle;
    if (start_o) begin
      kinds_q[0] <= Load;
      steps_q[0] <= '{'0, entry_i, empty_i, opens_i, ends_job_i, query_bank_i, output_bank_i,
                      score_shift_i};
    end
    if (kinds_q[Pick] == Load) score_shift_o <= steps_q[Pick].score_shift;
    if (kinds_q[Pick+3] == Load) output_bank_q <= steps_q[Pick+3].output_bank;
    if (!rst_ni) {kinds_q, after_q} <= '0;
  end

  for (genvar a = 0; a < Arrays; a++) begin : g_array
    assign strip_load_o[a] = kinds_q[a] == Load;
    assign strip_entry_o[a] = steps_q[a].entry;
    assign strip_read_o[a] = kinds_q[a] == Score || kinds_q[a] == Value;
    assign strip_values_o[a] = kinds_q[a] == Value;
    assign strip_column_o[a] = ColumnBits'(steps_q[a].column);
  end

  assign strip_ones_o = kinds_q[Pick] == One;
  assign query_read_o = kinds_q[Pick-2] == Score;
  assign query_bank_o = steps_q[Pick-2].query_bank;
  assign query_column_o = ColumnBits'(steps_q[Pick-2].column);
  assign query_take_o = kinds_q[Pick-1] == Score;
  assign exponents_o = after_q[Columns+6];

  assign scale_o = after_q[2+:Columns] | after_q[2+Columns+:Columns];
  assign weigh_o = after_q[3+Columns+:Columns];
  assign row_o = '{
      load: kinds_q[Pick] == Load,
      take: kinds_q[Pick] == Score || sums[Pick],
      take_query: kinds_q[Pick] == Score || after_q[Columns+6],
      multiply: kinds_q[Pick+1] == Score || sums[Pick+1],
      scoring: kinds_q[Pick+1] == Score,
      accumulate: kinds_q[Pick+1] == Score && kinds_q[Pick+2] == Score,
      first_rank: after_q[3],
      rank: after_q[3+:Columns] != '0,
      send: after_q[Columns+3],
      align: after_q[Columns+7],
      emit: sums[Pick+2]
  };
  assign lane_o = '{
      clear: kinds_q[Pick+4] == Load && steps_q[Pick+4].opens,
      compare: after_q[Columns+4],
      raise: after_q[Columns+5],
      gather: sums[Pick+3],
      add: sums[Pick+4],
      bank: output_bank_q
  };
  assign read_address_o = kinds_q[Pick+3] == One ? (ColumnBits + 1)'(HeadSize)
                                                 : {1'b0, ColumnBits'(steps_q[Pick+3].column)};
  always_ff @(posedge clk_i) write_address_o <= read_address_o;
endmodule
