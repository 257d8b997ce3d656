"""Keep the copies of a model in several processes identical.

DistributedDataParallel would overwrite each buffer with the first process's, and so lose what the
others noted about their own examples. It also cannot leave a process out of a step.
"""

import torch
from torch import Tensor, nn

from kagglekit import processes


class Replicas:
    def __init__(self, task: nn.Module) -> None:
        self._trained = [each for each in task.parameters() if each.requires_grad]
        stored = task.state_dict()
        self._buffers = [value for name, value in task.named_buffers() if name in stored]
        processes.wait()
        for value in (*self._trained, *self._buffers):
            first = value.detach().contiguous()
            torch.distributed.broadcast(first.view(-1).view(torch.uint8), 0)
            value.detach().copy_(first)
        self._device = self._trained[0].device
        self._agreed = self._flat(self._buffers)

    def _flat(self, values: list[Tensor]) -> Tensor:
        empty = torch.empty(0, device=self._device)
        return torch.cat([empty, *(value.detach().float().flatten() for value in values)])

    @torch.no_grad()
    def merge(self, loss: Tensor, working: int) -> Tensor:
        """Average the loss and the gradients over the first `working` processes. Each value of a
        buffer takes its mean over those that changed it."""
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._trained]
        used = self._agreed.new_tensor([p.grad is not None for p in self._trained])
        now = self._flat(self._buffers)
        changed = now != self._agreed
        parts = [loss, used, changed, now.where(changed, 0), *grads]
        total = self._flat(parts)
        if processes.rank() >= working:
            total.zero_()
        torch.distributed.all_reduce(total)
        loss, used, changed, now, *grads = total.split([part.numel() for part in parts])
        for parameter, grad, users in zip(self._trained, grads, used.tolist(), strict=True):
            # Laid out like its parameter, as fused Adam needs.
            mean = torch.empty_like(parameter).copy_(grad.view(parameter.shape) / working)
            parameter.grad = mean if users else None
        merged = torch.where(changed > 0, now / changed, self._agreed)
        sizes = [buffer.numel() for buffer in self._buffers]
        for buffer, value in zip(self._buffers, merged.split(sizes), strict=True):
            buffer.copy_(value.view(buffer.shape))
        self._agreed = self._flat(self._buffers)
        return loss / working
