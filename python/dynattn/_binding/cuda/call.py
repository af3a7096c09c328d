"""The arguments of a call whose tensors are on a GPU."""

import math
from typing import Any

import numpy as np
import torch

from ..arrays import is_torch
from ..call import Call
from . import library


def extents_on(device: torch.device, extents: Any, shape: tuple[int, int, int]) -> torch.Tensor:
    """`shape` is batch, rows and keys. A tensor on the device is not read, so as not to wait."""
    batch, rows, keys = shape
    if is_torch(extents) and extents.is_cuda:
        if extents.shape != (batch, 4) or extents.is_floating_point():
            raise ValueError(f"extents must be integers of shape {(batch, 4)}")
        moved: torch.Tensor = extents.to(device, torch.int64).contiguous()
        return moved
    array = np.array(extents.tolist() if is_torch(extents) else extents)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"extents must hold integers, not {array.dtype}")
    if array.shape != (batch, 4):
        raise ValueError(f"extents has shape {array.shape}, but must have shape {(batch, 4)}")
    for item, (first_row, end_row, first_key, end_key) in enumerate(array):
        if not (0 <= first_row <= end_row <= rows and 0 <= first_key <= end_key <= keys):
            raise ValueError(f"extents[{item}] is reversed or lies outside q or k")
    return torch.from_numpy(array.astype(np.int64)).to(device, non_blocking=True)


def _sinks_on(device: torch.device, sinks: Any, heads: int) -> torch.Tensor:
    """Sinks on the device are not read either."""
    given = sinks.detach() if is_torch(sinks) else torch.tensor(np.asarray(sinks, np.float32))
    if given.shape != (heads,):
        raise ValueError(f"sinks has shape {tuple(given.shape)}, but must have shape {(heads,)}")
    if not given.is_cuda and not (given < math.inf).all():
        raise ValueError("sinks holds NaN or plus infinity")
    moved: torch.Tensor = given.to(device, torch.float32).contiguous()
    return moved


class DeviceCall(Call):
    def __init__(self, operands: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        for name, operand in zip(("query", "key", "value"), operands, strict=True):
            if not (is_torch(operand) and operand.is_cuda):
                raise ValueError(f"{name} is not a CUDA tensor")
        self.device: torch.device = operands[0].device
        super().__init__(operands, keywords | {"extents": None, "sinks": None}, self.device)
        extents, sinks = keywords.get("extents"), keywords.get("sinks")
        shape = self.batch, self.rows, self.keys
        self._arrays = (
            None if extents is None else extents_on(self.device, extents, shape),
            None if sinks is None else _sinks_on(self.device, sinks, self.heads),
        )
        addresses = (0 if array is None else array.data_ptr() for array in self._arrays)
        library.load().set_device_arrays(self.handle, *addresses)
