"""Any timm model, or a user's own, as (batch, channels, bins, frames) -> (batch, width, h, w)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kagglekit import parts
from kagglekit.errors import InputError, unknown

# Patches and attention windows need sides that are multiples of their size.
_MULTIPLE = 32
# The channels, bins and frames of one image.
Shape = tuple[int, int, int]


class Timm(nn.Module):
    def __init__(self, name: str, shape: Shape, *, pretrained: bool, drop_path: float) -> None:
        import timm  # It takes as long as torch, and many networks are not its.

        super().__init__()
        name = name.removeprefix("timm/")
        if not timm.is_model(name):
            raise unknown("backbone", name, timm.list_models())
        try:
            defaults = timm.get_pretrained_cfg(name)
        except RuntimeError:
            architecture = name.partition(".")[0]
            raise unknown("backbone", name, timm.list_pretrained(f"{architecture}.*")) from None
        if pretrained and not (defaults and defaults.has_weights):
            raise InputError(f"timm has no weights for {name}. Set pretrained=false.")
        options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
        options["in_chans"] = shape[0]
        self.size, self.tokens = None, False
        if defaults and defaults.fixed_input_size:
            self.size = options["img_size"] = tuple(side + -side % _MULTIPLE for side in shape[1:])
        try:
            self.net: Any = _create(name, options, drop_path)
        except (OSError, RuntimeError) as error:
            if not pretrained:
                raise
            raise InputError(
                f"Cannot get the weights of {name} ({str(error).splitlines()[0]}). "
                "Turn the internet on, or set pretrained=false."
            ) from error

    def forward(self, images: Tensor) -> Tensor:
        if self.size:
            height, width = self.size
            images = F.pad(images, (0, width - images.shape[3], 0, height - images.shape[2]))
        if not self.tokens:
            maps = self.net.forward_features(images)
            if maps.ndim == 4:
                channels_last = getattr(self.net, "output_fmt", "") == "NHWC"
                return maps.permute(0, 3, 1, 2) if channels_last else maps
            self.tokens = True
        # A network that ends in a row of tokens: timm puts them back in their grid.
        options = {"indices": 1, "norm": True, "intermediates_only": True}
        return self.net.forward_intermediates(images, **options)[0]

    def freeze(self, stride: int) -> bool:
        """Stop training the layers up to `stride`, the slowest ones. False if there are none."""
        stages = getattr(self.net, "feature_info", [])
        early = [stage["module"] for stage in stages if stage["reduction"] <= stride]
        if not early or len(early) == len(stages):
            return False
        for name, module in self.net.named_modules():
            if name == early[-1]:
                module.requires_grad_(False)
                break
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        return True

    @torch.no_grad()
    def limit_time_stride(self, most: int, shape: Shape) -> None:
        """Stop halving time beyond a stride of `most`. A network of patches stays as it is."""
        strided = [m for m in self.net.modules() if getattr(m, "stride", 1) in (2, (2, 2))]
        strided = [module for module in strided if not list(module.children())]
        if self.size or any(torch.tensor(module.kernel_size).min() % 2 == 0 for module in strided):
            return
        widths: dict[Any, int] = {}
        hooks = [
            module.register_forward_pre_hook(lambda m, given: widths.update({m: given[0].shape[3]}))
            for module in strided
        ]
        output_shape(self, "The backbone", shape)
        for hook in hooks:
            hook.remove()
        for module, width in widths.items():
            if width * most <= shape[2]:
                module.stride = (2, 1)


def _create(name: str, options: dict[str, Any], drop_path: float) -> nn.Module:
    import timm

    try:
        return timm.create_model(name, drop_path_rate=drop_path, **options)
    except TypeError:  # Networks with no residual path, such as VGG, take no drop path.
        return timm.create_model(name, **options)


def create(name: str, shape: Shape, *, pretrained: bool, drop_path: float = 0.0) -> nn.Module:
    if not parts.is_path(name):
        return Timm(name, shape, pretrained=pretrained, drop_path=drop_path)
    try:
        backbone = parts.load(name)(pretrained=pretrained)
    except TypeError as error:
        raise InputError(f"{name} must accept pretrained=... ({error}).") from error
    if not isinstance(backbone, nn.Module):
        raise InputError(f"{name} must return a torch module, not {type(backbone)}.")
    return backbone


@torch.no_grad()
def output_shape(backbone: nn.Module, name: str, shape: Shape) -> torch.Size:
    """The (width, h, w) that `backbone` gives for an image of `shape`."""
    try:
        maps = backbone.eval()(torch.zeros(1, *shape))
    except (AssertionError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"{name} cannot take images of shape {(1, *shape)}: {error}. "
            "Change the number of bins or hop_length, or the backbone."
        ) from error
    if not isinstance(maps, Tensor) or maps.ndim != 4:
        raise InputError(f"{name} must return one (batch, channels, h, w) tensor.")
    backbone.train()
    return maps.shape[1:]


def to_channels_last(backbone: nn.Module) -> None:
    for parameter in backbone.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
