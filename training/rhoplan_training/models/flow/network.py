"""The leapfrog classifier of "Depth on Demand", and its training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rhoplan.errors import RhoplanError
from rhoplan_training.models.flow.recipe import Recipe
from rhoplan_training.support.progress import progress


class LeapfrogClassifier(nn.Module):
    """An input becomes (q, p), rolls in the potential V(q) = w·tanh(Wq + b), and is read out."""

    def __init__(self, features: int, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.span, self.steps = recipe.span, recipe.steps
        self.encoder = nn.Linear(features, 2 * recipe.size)
        self.ridges = nn.Linear(recipe.size, recipe.hidden)  # W and b.
        self.heights = nn.Parameter(recipe.relief * torch.randn(recipe.hidden))  # w.
        self.readout = nn.Linear(2 * recipe.size, classes)
        nn.init.normal_(self.ridges.weight, std=recipe.size**-0.5)

    def potential(self, q: Tensor) -> Tensor:
        return torch.tanh(self.ridges(q)) @ self.heights

    def slopes(self) -> Tensor:
        """The matrix S (hidden, size) in the closed form −∇V = (tanh² − 1) S."""
        return self.heights[:, None] * self.ridges.weight

    def forward(self, standard: Tensor) -> Tensor:
        """Logits, on the training grid."""
        # A column for each input, and tanh²(z) − 1 as −4σ(2z)(1 − σ(2z)): torch runs both faster.
        weight, bias, slopes = 2 * self.ridges.weight, 2 * self.ridges.bias[:, None], -4 * self.slopes().T

        def kick(p: Tensor, q: Tensor, time: float) -> Tensor:
            sigma = torch.addmm(bias, weight, q).sigmoid_()
            return torch.addmm(p, slopes, sigma - sigma * sigma, alpha=time)

        h = self.span / self.steps
        q, p = self.encoder(standard).T.contiguous().chunk(2)
        p = kick(p, q, h / 2)
        for step in range(1, self.steps + 1):
            q = q.add(p, alpha=h)
            # One step's last half kick and the next one's first are the same force, so they are joined.
            p = kick(p, q, h if step < self.steps else h / 2)
        return self.readout(torch.cat([q, p]).T)


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Gradients shrink into the denormal range once the examples are fitted, and arithmetic there is slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def fit(standard: Tensor, classes: Tensor, labels: int, recipe: Recipe, seed: int) -> LeapfrogClassifier:
    torch.manual_seed(seed)
    network = LeapfrogClassifier(standard.shape[1], labels, recipe)
    optimiser = torch.optim.Adam(network.parameters(), recipe.rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.updates)
    with _flushing_denormals(), progress("flow", recipe.updates) as report:
        for update in range(1, recipe.updates + 1):
            rows = torch.randint(len(classes), (recipe.batch,)) if len(classes) > recipe.batch else slice(None)
            inputs = standard[rows] + recipe.input_noise * torch.randn_like(standard[rows])
            loss = nn.functional.cross_entropy(network(inputs), classes[rows])
            if not loss.isfinite():
                raise RhoplanError(f"training diverged at update {update}; try another --seed")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            report(update, f"loss {loss.item():.4f}")
    return network
