// The X-index buffer: a bit for each score of the windows in flight. A whole band writes one group
// a cycle, and the scheduler reads one row's group a cycle.
module dynax_x_index
  import dynax_pkg::*;
#(
    parameter int Rows       = 4,
    parameter int M          = 8,
    parameter int WindowRows = 8,
    parameter int MaxKeys    = 64
) (
    input  logic                          clk_i,
    input  logic                          rst_ni,
    input  logic                          write_i,
    input  logic [$clog2(MaxKeys/M)-1:0]  write_group_i,
    input  logic [Rows-1:0][M-1:0]        kept_i,
    input  logic                          selected_i,  // the band is complete
    output count_t                        rows_o,      // in complete bands
    input  bank_t                         read_bank_i,
    input  logic [$clog2(WindowRows)-1:0] read_row_i,
    input  logic [$clog2(MaxKeys/M)-1:0]  read_group_i,
    output logic [M-1:0]                  kept_o       // a cycle after its address
);
  localparam int LaneBits = $clog2(Rows);
  localparam int BandBits = $clog2(WindowRows / Rows);

  bank_t bank_q;
  logic [BandBits-1:0] band;
  logic [LaneBits-1:0] lane_q;
  logic [Rows-1:0][M-1:0] words;

  assign band = rows_o[LaneBits+:BandBits];

  always_ff @(posedge clk_i) begin
    lane_q <= read_row_i[LaneBits-1:0];
    if (selected_i) rows_o <= rows_o + CountBits'(Rows);
    if (selected_i && &band) bank_q <= next_query_bank(bank_q);
    if (!rst_ni) {rows_o, bank_q} <= '0;
  end

  for (genvar r = 0; r < Rows; r++) begin : g_lane
    dynax_ram #(.Width(M), .Depth(QueryBanks * (WindowRows / Rows) * (MaxKeys / M))) u_ram (
        .clk_i, .write_i,
        .write_address_i({bank_q, band, write_group_i}),
        .write_data_i(kept_i[r]),
        .read_address_i({read_bank_i, read_row_i[LaneBits+:BandBits], read_group_i}),
        .read_data_o(words[r])
    );
  end

  assign kept_o = words[lane_q];
endmodule
