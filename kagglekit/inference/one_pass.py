"""Make a network trained on short clips fit to take a long recording in one pass.

Convolutions do not mind the length. Squeeze-excite does: it would average over a minute where
training saw ten seconds. Here it averages over a clip's length around each moment instead.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import EcaModule, EffectiveSEModule, SEModule
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn

# Several times any common network's reach, in frames, and a multiple of every usual stride.
_PROBE_FRAMES = 4096


def _eca(module: Any, means: Tensor) -> Tensor:
    across = F.conv2d(means.transpose(1, 2), module.conv.weight[..., None], padding="same")
    return module.gate(across.transpose(1, 2))


# Each kind's gate, from channel means of shape (batch, channels, 1, cells).
_GATES: dict[type, Callable[[Any, Tensor], Tensor]] = {
    SqueezeExcite: lambda m, x: m.gate(m.conv_expand(m.act1(m.conv_reduce(x)))),
    SEModule: lambda m, x: m.gate(m.fc2(m.act(m.bn(m.fc1(x))))),
    EffectiveSEModule: lambda m, x: m.gate(m.fc(x)),
    EcaModule: _eca,
}


def _is_gate(module: nn.Module) -> bool:
    unusual = getattr(module, "add_maxpool", False) or getattr(module, "conv2", None) is not None
    return type(module) in _GATES and not unusual


class LocalGate(nn.Module):
    """A channel gate fed with the mean over `reach` cells on either side, not the whole image."""

    def __init__(self, gate: nn.Module, columns: int, reach: int) -> None:
        super().__init__()
        self.gate, self.columns, self.reach = gate, columns, reach

    def forward(self, x: Tensor) -> Tensor:
        cells = F.avg_pool2d(x, (x.shape[2], self.columns), ceil_mode=True)
        means = F.avg_pool2d(
            cells, (1, 2 * self.reach + 1), 1, (0, self.reach), count_include_pad=False
        )
        gates = _GATES[type(self.gate)](self.gate, means)
        return x * (_resize_width(gates, x) if self.columns > 1 else gates)


def _resize_width(source: Tensor, target: Tensor) -> Tensor:
    """Resize `source` to the width of `target` by nearest-neighbour interpolation.

    `F.interpolate` would put that width into an exported graph as a constant. Widths counted by
    tensor operations stay dynamic.
    """
    source_width = torch.ones_like(source[0, 0, 0]).sum()
    target_ones = torch.ones_like(target[0, 0, 0])
    positions = (target_ones.cumsum(0) - 1) * (source_width / target_ones.sum())
    return source.index_select(3, positions.floor().long())


@torch.no_grad()
def localise(network: nn.Module, *, channels: int, bins: int, reach: int) -> nn.Module:
    """A copy of `network` whose gates see `reach` output cells on either side.

    `network` maps (batch, channels, bins, frames) to a tensor with time last.
    """
    network = copy.deepcopy(network).eval()
    widths: dict[nn.Module, int] = {}
    hooks = [
        gate.register_forward_pre_hook(lambda gate, x: widths.__setitem__(gate, x[0].shape[-1]))
        for gate in filter(_is_gate, network.modules())
    ]
    cells = network(torch.zeros(1, channels, bins, 128)).shape[-1]
    for hook in hooks:
        hook.remove()
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if child in widths:
                setattr(parent, name, LocalGate(child, max(1, widths[child] // cells), reach))
    return network


def faithful_stride(network: nn.Module, *, channels: int, bins: int) -> int | None:
    """Frames per output cell if one pass is faithful to `network`, else None.

    Faithful means that, gates aside, a cell depends neither on distant input (as with attention
    or group norm) nor on where it lies (as with position embeddings).
    """
    # Few bins are enough to tell, and far quicker, where the network accepts them.
    for height in dict.fromkeys((min(bins, 32), bins)):
        try:
            return _probe(
                localise(network, channels=channels, bins=height, reach=0), channels, height
            )
        except (AssertionError, RuntimeError, ValueError):
            continue  # This is how a network says that it takes only the size it was built for.
    return None


@torch.no_grad()
def _probe(network: nn.Module, channels: int, bins: int) -> int | None:
    image = torch.randn(
        1, channels, bins, _PROBE_FRAMES, generator=torch.Generator().manual_seed(0)
    )
    plain = network(image)
    cells = plain.shape[-1]
    stride = round(_PROBE_FRAMES / cells)
    moved = image.roll(stride, -1)
    # NaN reaches every output that depends on it, however small the weights are.
    moved[..., 0] = torch.nan
    before, after = plain[..., cells // 2 - 1], network(moved)[..., cells // 2]
    same = (before - after).abs().max() <= 1e-3 * before.abs().max()
    return stride if same and cells >= 8 else None
