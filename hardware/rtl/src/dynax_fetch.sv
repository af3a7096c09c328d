// Cuts a command into jobs, and asks for each job's rows as soon as the buffers have room for them.
//
// A head of at most BufferKeys keys is resident: its keys and values are one page, which is loaded
// once for its whole group of query heads, and each window of queries is one job.
//
// A longer head goes by in pages of BufferKeys / 2 keys, once for each window. X:M cannot prune a
// group before it knows the total of the whole row, so each window is predicted in two sweeps over
// the pages: the first only sums, and the second selects. A window's first sweep shares its pages
// with the second sweep of the window before it, so a head of n windows takes n + 1 sweeps.
module dynax_fetch
  import dynax_pkg::*;
#(
    parameter int M          = 8,
    parameter int WindowRows = 8,
    parameter int BufferKeys = 64
) (
    input  logic     clk_i,
    input  logic     rst_ni,
    input  command_t command_i,
    // Rows come in one a cycle at most, while wanted_o is high.
    output logic     wanted_o,
    output request_t request_o,
    input  logic     valid_i,
    input  scales_t  scales_i,
    output count_t   position_o,  // of the next row in its request
    output scales_t  scales_o,
    // The job is issued once its queries are in, and fetched once its keys and values are too.
    output job_t     job_o,
    output bank_t    bank_o,      // for its new queries
    output logic     issue_o,
    output logic     fetched_o,
    output logic     finished_o,
    // The oldest job ends.
    input  logic     retire_i,
    input  logic     frees_bank_i,
    input  count_t   freed_strips_i
);
  localparam int Strips = BufferKeys / M;
  localparam count_t PageKeys = count_t'(BufferKeys / 2);

  typedef enum logic [2:0] {Window, Page, Room, Reading, Next, Finished} state_t;

  state_t state_q;
  tensor_t tensor_q;
  count_t key_head_q, member_q, row_q, first_key_q;  // where the walk stands
  count_t rows_q, previous_rows_q, sweep_keys_q, page_keys_q, page_strips, first_strip_q;
  count_t next_strip_q, used_strips_q, window_rows, last_row;
  reach_t reach_q;
  bank_t previous_bank_q, used_banks_q;
  logic [31:0] head_q, queries_q, keys_q;  // the numbers of the next rows to ask for
  logic resident_q, new_head, new_window, new_page, last_page, last_sweep, last_member;
  logic admit, complete, unused;

  function automatic reach_t reach_of(input count_t row);
    reach_of = signed_count(command_i.keys);
    if (command_i.causal) reach_of += signed_count(row) + 1 - signed_count(command_i.rows);
  endfunction

  assign window_rows = clamp(signed_count(command_i.rows) - signed_count(row_q),
                             count_t'(WindowRows));
  assign last_row = row_q | count_t'(WindowRows - 1);
  assign page_strips = resident_q ? (command_i.keys + count_t'(M - 1)) >> $clog2(M)
                                  : count_t'(Strips / 2);
  assign new_head = row_q == '0 && first_key_q == '0;
  assign new_window = rows_q != '0 && first_key_q == '0;
  assign new_page = !resident_q || new_head && member_q == '0;
  assign last_page = resident_q || first_key_q + PageKeys >= sweep_keys_q;
  assign last_sweep = resident_q ? last_row + 1'b1 >= command_i.rows : rows_q == '0;
  assign last_member = member_q + 1'b1 == command_i.group;
  assign unused = ^{command_i.head_size, command_i.high_share, command_i.low_share};

  assign admit = state_q == Room && (!new_window || used_banks_q != bank_t'(QueryBanks))
      && (!new_page || used_strips_q + page_strips <= count_t'(Strips));
  assign wanted_o = state_q == Reading;
  assign complete = wanted_o && valid_i && position_o + 1'b1 == request_o.count;
  assign issue_o = admit && !new_window || complete && tensor_q == Queries;
  assign fetched_o = state_q == Next;
  assign finished_o = state_q == Finished;

  always_comb begin
    case (tensor_q)
      Scales: request_o = '{Scales, head_q, count_t'(1)};
      Queries: request_o = '{Queries, queries_q, rows_q};
      default: request_o = '{tensor_q, keys_q + 32'(first_key_q), page_keys_q};
    endcase
  end

  always_comb begin
    pass_t current, previous;
    current = '{rows_q, bank_o, reach_q};
    previous = '{previous_rows_q, previous_bank_q,
                 command_i.causal ? reach_q - reach_t'(WindowRows) : reach_q};
    job_o.select = resident_q ? current : previous;
    job_o.sum = current;
    if (resident_q) job_o.sum.rows = '0;
    job_o.resident = resident_q;
    job_o.first_page = first_key_q == '0;
    job_o.last_page = last_page;
    job_o.new_head = new_head;
    job_o.page_keys = page_keys_q;
    job_o.first_strip = first_strip_q;
    job_o.freed_strips = !resident_q || last_sweep && last_member ? page_strips : '0;
    job_o.estimate_factor = scales_o.estimate_factor;
    job_o.estimate_shift = scales_o.estimate_shift[5:0];
    job_o.score_shift = scales_o.score_shift[4:0];
  end

  // ---- The sizes of the job, and its requests ----

  always_ff @(posedge clk_i) begin
    if (state_q == Window) begin
      resident_q <= command_i.keys <= count_t'(BufferKeys);
      rows_q <= window_rows;
      reach_q <= reach_of(row_q) - signed_count(first_key_q);
      sweep_keys_q <= clamp(reach_of(last_row), command_i.keys);
    end
    if (state_q == Page) begin
      // A sweep that sees no key still loads one, so that no request is empty.
      page_keys_q <= resident_q ? command_i.keys
                   : sweep_keys_q == '0 ? count_t'(1) : least(sweep_keys_q - first_key_q, PageKeys);
      if (new_page) first_strip_q <= next_strip_q;
    end
    if (wanted_o && valid_i && tensor_q == Scales) scales_o <= scales_i;
    if (admit) tensor_q <= new_head ? Scales : new_window ? Queries : Keys;
    if (complete) tensor_q <= tensor_t'(tensor_q + 1'b1);
    if (admit || complete) position_o <= '0;
    else if (wanted_o && valid_i) position_o <= position_o + 1'b1;
  end

  always_ff @(posedge clk_i) begin
    case (state_q)
      Window: state_q <= Page;
      Page: state_q <= Room;
      Room: if (admit) state_q <= Reading;
      Reading:
      if (complete && (tensor_q == Values || tensor_q == Queries && !new_page)) state_q <= Next;
      Next:
      state_q <= last_page && last_sweep && last_member
          && key_head_q + 1'b1 == command_i.key_heads ? Finished : Window;
      default: ;
    endcase
    used_banks_q <= used_banks_q + bank_t'(admit && new_window) - bank_t'(retire_i && frees_bank_i);
    used_strips_q <= used_strips_q + (admit && new_page ? page_strips : '0)
        - (retire_i ? freed_strips_i : '0);
    if (!rst_ni) begin
      state_q <= Window;
      {used_banks_q, used_strips_q} <= '0;
    end
  end

  // ---- The walk: pages, then sweeps, then the heads of a group, then key heads ----

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      {key_head_q, member_q, row_q, first_key_q, previous_rows_q, next_strip_q} <= '0;
      {bank_o, previous_bank_q, head_q, queries_q, keys_q} <= '0;
    end else if (state_q == Next) begin
      if (new_page) next_strip_q <= next_strip_q + page_strips;
      first_key_q <= last_page ? '0 : first_key_q + PageKeys;
      if (last_page) begin
        row_q <= last_sweep ? '0 : last_row + 1'b1;
        queries_q <= queries_q + 32'(rows_q);
        previous_rows_q <= rows_q;
        previous_bank_q <= bank_o;
        if (rows_q != '0) bank_o <= bank_o == bank_t'(QueryBanks - 1) ? '0 : bank_o + 1'b1;
      end
      if (last_page && last_sweep) begin
        head_q <= head_q + 1'b1;
        member_q <= last_member ? '0 : member_q + 1'b1;
      end
      if (last_page && last_sweep && last_member) begin
        key_head_q <= key_head_q + 1'b1;
        keys_q <= keys_q + 32'(command_i.keys);
      end
    end
  end
endmodule
