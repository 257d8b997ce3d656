"""The paper's two detectors, which answer for each frame of MFCCs: networks, and mixtures."""

import math
import warnings
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

# More frames than this no longer change a mixture of a few diagonal components.
MIXTURE_FRAMES = 30_000
# Log likelihood ratios of -20 to 20 become scores of 0 to 1, where the thresholds are.
_RATIO_SPAN = 40.0


class Network(nn.Module):
    """(batch, channels, bins, frames + 2 * reach) -> logits of (batch, classes, frames / step)."""

    mean: Tensor
    spread: Tensor
    reach = 0

    def __init__(self, channels: int, bins: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, bins, 1))
        self.register_buffer("spread", torch.ones(channels, bins, 1))

    def calibrate(self, rows: Tensor) -> None:
        """Take the input's scale from (frames, channels, bins) of training data."""
        self.mean.copy_(rows.mean(0)[..., None])
        self.spread.copy_(rows.std(0, correction=0).clamp(min=1e-3)[..., None])

    def scaled(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.spread

    def scores(self, images: Tensor) -> Tensor:
        return self(images).sigmoid()


class PerClass(Network):
    """An independent network for each class. Their layers are stacked, and run as one."""

    def __init__(
        self, bins: int, classes: int, *, width: int, depth: int, context: int, dropout: float
    ) -> None:
        super().__init__(1, bins)
        self.reach, self.dropout = context // 2, dropout
        sizes = list(pairwise([bins * context, *[width] * depth, 1]))

        def drawn(inputs: int, *shape: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(classes, *shape) - 1) / math.sqrt(inputs))

        self.weights = nn.ParameterList(drawn(i, o, i) for i, o in sizes)
        self.biases = nn.ParameterList(drawn(i, o, 1) for i, o in sizes)

    def forward(self, images: Tensor) -> Tensor:
        frames, (classes, width, _) = images.shape[3] - 2 * self.reach, self.weights[0].shape
        scaled = self.scaled(images)[:, 0].transpose(0, 1)
        shifted = [scaled[:, :, start : start + frames] for start in range(2 * self.reach + 1)]
        # All classes read the same frames, so the first layer is one plain product.
        first, inputs = self.weights[0].flatten(0, 1), torch.cat(shifted).flatten(1)
        hidden = torch.addmm(self.biases[0].flatten(0, 1), first, inputs)
        for layer in range(1, len(self.weights)):
            weight = self.weights[layer]
            if self.training and self.dropout:
                kept, share = _kept(hidden, self.dropout)
                # Autograd need not see it: the ReLU passes no gradient to a unit that is zero.
                hidden.detach().mul_(kept)
                weight = weight / share
            hidden = hidden.relu_().view(classes, width, -1)
            hidden = torch.baddbmm(self.biases[layer], weight, hidden)
        return hidden.view(classes, -1, frames).transpose(0, 1)


def _kept(like: Tensor, dropout: float) -> tuple[Tensor, float]:
    """Dropout's mask, and the share that it keeps.

    On a CPU, a draw for each unit takes longer than the networks do. Here one draw serves eight.
    """
    draws = torch.empty(-(-like.numel() // 8), dtype=torch.int64, device=like.device)
    noise = draws.random_(-(2**63), None).view(torch.uint8)[: like.numel()].view(like.shape)
    below = min(255, round(256 * dropout))
    return noise.ge_(below).to(like.dtype), 1 - below / 256


class Mixtures(Network):
    """For each class, the log likelihood ratio of two diagonal mixtures: the event, and not."""

    centres: Tensor
    precisions: Tensor
    constants: Tensor

    def __init__(self, bins: int, classes: int, *, components: int) -> None:
        super().__init__(1, bins)
        self.register_buffer("centres", torch.zeros(classes, 2, components, bins))
        self.register_buffer("precisions", torch.ones(classes, 2, components, bins))
        self.register_buffer("constants", torch.zeros(classes, 2, components))

    def fit(self, column: int, sides: list[np.ndarray], seed: int) -> None:
        """Fit one class to (frames, 1, bins) with the event, and those without."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        if min(map(len, sides)) < 2:  # It is then never detected, or always.
            self.constants[column, int(len(sides[0]) > len(sides[1]))] = -_RATIO_SPAN
            return
        for side, rows in enumerate(sides):
            values = self.scaled(torch.from_numpy(rows)[..., None]).flatten(1).double().numpy()
            count = min(self.centres.shape[2], len(rows))
            # The iterations, tolerance and least variance are those of DCASE 2016's baseline.
            mixture = GaussianMixture(
                count, covariance_type="diag", reg_covar=1e-3, max_iter=40, random_state=seed
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                mixture.fit(values)
            constants = np.log(mixture.weights_) + np.log(mixture.precisions_).sum(1) / 2
            self.constants[column, side] = -1e30
            self.constants[column, side, :count] = torch.from_numpy(constants)
            self.centres[column, side, :count] = torch.from_numpy(mixture.means_)
            self.precisions[column, side, :count] = torch.from_numpy(mixture.precisions_)

    def forward(self, images: Tensor) -> Tensor:
        values = self.scaled(images)[:, 0]
        linear = self.centres * self.precisions
        weights = torch.cat([linear, -self.precisions / 2], 3).flatten(0, 2)
        constants = (self.constants - (linear * self.centres).sum(3) / 2).reshape(-1, 1)
        each = weights @ torch.cat([values, values * values], 1) + constants
        sides = each.reshape(-1, *self.constants.shape, images.shape[3]).logsumexp(3)
        return sides[:, :, 0] - sides[:, :, 1]

    def scores(self, images: Tensor) -> Tensor:
        return 0.5 + self(images) / _RATIO_SPAN
