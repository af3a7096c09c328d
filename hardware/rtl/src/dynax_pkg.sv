// The number formats and records that every size of the core shares.
// The simulator's dynax_*.c and dynax_number.h specify the arithmetic. Every sum is wide enough
// for the worst input:
//
//   bits (s: signed)                      DynaX-S     DynaX-L
//   element in memory; on chip            16 s; 12 s  16 s; 12 s
//   narrow element; its position tag      4 s; 1      6 s; 2
//   estimate                              13 s        17 s
//   predicted sum of a group; of a row    20; 30      21; 30
//   score, before its shift               30 s        31 s
//   a slot's partial sum                  20 s        21 s
//   a row's numerators and denominator    31 s        31 s
package dynax_pkg;
  localparam int WordBits = 16;
  localparam int DataBits = 12;
  localparam int FactorFraction = 24;
  localparam int ShareBits = 25;
  localparam int ShareFraction = 24;
  localparam int ExponentBits = 12;
  localparam int FractionBits = 7;  // a score is counted in 128ths of an octave
  localparam int OctaveBits = ExponentBits + FractionBits;
  localparam int TermBits = 15;  // the exponential of an estimate
  localparam int WeightBits = 11;  // the exponential of a score
  localparam int DroppedBits = 5;  // rounded off a slot's partial sum
  localparam int KeptBits = DataBits + WeightBits - DroppedBits;

  localparam int QueryBanks = 3;

  // Counts stay below 2^16 even a whole window and head past the last row.
  localparam int CountBits = 16;
  localparam int MaxLength = 32768;
  localparam int TotalBits = TermBits + $clog2(MaxLength);

  typedef logic [CountBits-1:0] count_t;
  typedef logic signed [CountBits+1:0] reach_t;
  typedef logic [1:0] bank_t;
  typedef logic [DataBits-1:0] data_t;
  // An exponent is held with its sign bit inverted, so that 0 is the lowest: that of an empty sum.
  typedef logic [ExponentBits-1:0] exponent_t;
  typedef logic [4:0] shift_t;
  // Jobs are numbered modulo 4, and at most three are in flight.
  typedef logic [1:0] serial_t;

  // One attention layer. Query head h uses key head h / group.
  typedef struct packed {
    count_t rows;
    count_t keys;
    count_t head_size;
    count_t key_heads;
    count_t group;
    logic causal;  // the last query stands at the last key
    logic [ShareBits-1:0] high_share;
    logic [ShareBits-1:0] low_share;
  } command_t;

  // A head's scales as they lie in memory. hardware/rtl/driver/dynax_scales.h computes them.
  typedef struct packed {
    logic [7:0]  score_shift;
    logic [7:0]  estimate_shift;
    logic [15:0] estimate_factor;
    logic [31:0] query_factor;
  } scales_t;

  typedef enum logic [1:0] {Scales, Queries, Keys, Values} tensor_t;

  // Consecutive rows of one tensor. Rows are numbered on from head to head.
  typedef struct packed {
    tensor_t tensor;
    logic [31:0] first;
    count_t count;
  } request_t;

  // A window of queries, seen against one page of keys. Its row i sees the page's first
  // reach + i keys.
  typedef struct packed {
    count_t rows;  // 0 if the job has no such window
    bank_t  bank;
    reach_t reach;
  } pass_t;

  // The work on one page of keys, which passes through every unit in turn. See dynax_fetch.
  typedef struct packed {
    pass_t select;  // is ranked, scheduled and executed
    pass_t sum;  // only adds to its rows' predicted totals
    logic resident;  // the page is the whole head, so `select` forms its totals too
    logic first_page;
    logic last_page;
    logic new_head;
    count_t page_keys;
    count_t first_strip;  // the page's place in the key buffer
    count_t freed_strips;  // when the job ends
    logic [15:0] estimate_factor;
    logic [5:0] estimate_shift;
    shift_t score_shift;
  } job_t;

  // What every row of the execution arrays does in a cycle. See dynax_sequencer.
  typedef struct packed {
    logic load;        // take a slot
    logic take;        // pick a key or value element
    logic take_query;  // pick a query element, or the query's exponent
    logic multiply;
    logic scoring;     // by the query, and not by a weight
    logic accumulate;  // add the product to the score so far
    logic first_rank;
    logic rank;        // compare a score's exponent with the slot's
    logic send;        // offer the slot's exponent to the merge
    logic align;       // compare it with the query's
    logic emit;        // offer a partial sum
  } row_control_t;

  // What every lane of the merge does in a cycle.
  typedef struct packed {
    logic clear;    // a new window takes the bank
    logic compare;  // find the highest exponent on offer
    logic raise;    // make it the query's, if it is higher
    logic gather;   // sum the partial sums on offer
    logic add;      // add that to the accumulator
    logic bank;
  } lane_control_t;

  function automatic count_t least(input count_t a, input count_t b);
    least = a < b ? a : b;
  endfunction

  function automatic reach_t signed_count(input count_t count);
    signed_count = {2'b00, count};
  endfunction

  function automatic count_t clamp(input reach_t value, input count_t highest);
    clamp = value < 0 ? '0 : value > signed_count(highest) ? highest : count_t'(value);
  endfunction

  // The shift that takes a value from its own exponent up to a target, at most 31.
  function automatic shift_t distance(input exponent_t own, input exponent_t target);
    exponent_t gap;
    gap = target - own;
    distance = gap[ExponentBits-1:5] != '0 ? '1 : gap[4:0];
  endfunction
endpackage
