import torch

from support import gap
from turnlab.recipes.tiny.pretrain import Muon


def test_it_takes_the_steps_of_torch_s_own():
    torch.manual_seed(0)
    start, gradients = torch.randn(24, 12), torch.randn(3, 24, 12)
    ours, theirs = start.clone(), start.clone()
    optimisers = Muon([ours], 0.1, 0.1), torch.optim.Muon([theirs], 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    for ours.grad in gradients:
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert gap(ours - start, theirs - start) < 0.03  # bf16's rounding
