"""Compares the dense array's cycles and speed with SCALE-Sim's, on the two products of a head.

Memory is free. SCALE-Sim 3.0.0 counts each product's cycles from 0, and so gives 2 fewer than our
array on every shape here. Our whole chip also loads and divides. SCALE-Sim follows every address
and we follow blocks, hence the difference in speed.

Needs `pip install scalesim "numpy<2.4"`.
"""

import configparser
import tempfile
import time
from pathlib import Path

import numpy as np
from scalesim.layout_utils import layouts
from scalesim.scale_config import scale_config
from scalesim.single_layer_sim import single_layer_sim
from scalesim.topology_utils import topologies

from dynattn import sim

# The array's rows and columns, then a head's queries, keys and size.
SHAPES = [
    (16, 32, 128, 128, 64),
    (32, 32, 100, 200, 40),
    (8, 4, 24, 50, 16),
    (16, 32, 384, 384, 64),
]


def configure(folder: Path, rows: int, columns: int) -> scale_config:
    """An output-stationary array with enough memory never to stall."""
    settings = configparser.ConfigParser()
    operands = ("Ifmap", "Filter", "Ofmap")
    banks = {"CustomLayout": False, "SRAMBankBandwidth": 10, "SRAMBankNum": 10, "SRAMBankPort": 2}
    settings.read_dict(
        {
            "general": {"run_name": "head"},
            "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
            "architecture_presets": {
                "ArrayHeight": rows,
                "ArrayWidth": columns,
                "Dataflow": "os",
                "ReadRequestBuffer": 32,
                "WriteRequestBuffer": 32,
                **{f"{name}SramSzkB": 1024 for name in operands},
                **{f"{name}Offset": i * 10**7 for i, name in enumerate(operands)},
            },
            "layout": {name + key: value for name in operands[:2] for key, value in banks.items()},
            "sparsity": {"SparsitySupport": False},
        }
    )
    with (folder / "array.cfg").open("w") as file:
        settings.write(file)
    config = scale_config()
    config.read_conf_file(str(folder / "array.cfg"))
    return config


def scale_sim_cycles(rows: int, columns: int, queries: int, keys: int, size: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        config = configure(Path(name), rows, columns)
        products = Path(name, "products.csv")
        products.write_text(
            f"Layer,M,N,K,\nqk,{queries},{keys},{size},\npv,{queries},{size},{keys},\n"
        )
        topology = topologies()
        topology.load_arrays(str(products), mnk_inputs=True)
    cycles = 0
    for product in range(2):
        layer = single_layer_sim()
        layer.set_params(product, config, topology, layouts(), verbose=False)
        layer.run()
        cycles += int(layer.memory_system.get_total_compute_cycles())
    return cycles


def main() -> None:
    print("| Array | Lq, Lk, d | SCALE-Sim | Our array | Our chip | Their time | Ours | Ratio |")
    for rows, columns, queries, keys, size in SHAPES:
        start = time.process_time()
        theirs = scale_sim_cycles(rows, columns, queries, keys, size)
        middle = time.process_time()
        design = sim.Design.load("dense").replace(
            array_rows=rows, array_columns=columns, dram_gb_per_s=np.inf, dram_latency=0
        )
        ours = sim.simulate(design, [sim.Mask.from_array(np.ones((queries, keys), bool), size)])
        slow, fast = middle - start, time.process_time() - middle
        print(
            f"| {rows} x {columns} | {queries}, {keys}, {size} | {theirs} | {ours['busy']} "
            f"| {ours['cycles']} | {slow:.2f} s | {fast * 1e3:.1f} ms | {slow / fast:.0f} |"
        )


if __name__ == "__main__":
    main()
