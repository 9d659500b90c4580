"""The leapfrog classifier of "Depth on Demand", and its training."""

import torch
from torch import Tensor, nn

from rhoplan.errors import RhoplanError
from rhoplan_training.flow.recipe import Recipe
from rhoplan_training.progress import progress


class LeapfrogClassifier(nn.Module):
    """An input becomes (q, p), rolls in the potential V(q) = w·tanh(Wq + b), and is read out."""

    def __init__(self, features: int, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.span, self.steps = recipe.span, recipe.steps
        self.encoder = nn.Linear(features, 2 * recipe.size)
        self.ridges = nn.Linear(recipe.size, recipe.hidden)  # W and b.
        self.heights = nn.Parameter(torch.randn(recipe.hidden) / recipe.hidden**0.5)  # w.
        self.readout = nn.Linear(2 * recipe.size, classes)

    def potential(self, q: Tensor) -> Tensor:
        return torch.tanh(self.ridges(q)) @ self.heights

    def slopes(self) -> Tensor:
        """The matrix S (hidden, size) in the closed form −∇V = (tanh² − 1) S."""
        return self.heights[:, None] * self.ridges.weight

    def forward(self, standard: Tensor) -> Tensor:
        """Logits, on the training grid."""
        slopes = self.slopes()
        offset = -slopes.sum(dim=0)

        def force(q: Tensor) -> Tensor:
            return torch.addmm(offset, torch.tanh(self.ridges(q)).square(), slopes)

        h = self.span / self.steps
        q, p = self.encoder(standard).chunk(2, dim=1)
        p = p.add(force(q), alpha=h / 2)
        for step in range(1, self.steps + 1):
            q = q.add(p, alpha=h)
            # One step's last half kick and the next one's first are the same force, so they are joined.
            p = p.add(force(q), alpha=h if step < self.steps else h / 2)
        return self.readout(torch.cat([q, p], dim=1))


def fit(standard: Tensor, classes: Tensor, labels: int, recipe: Recipe, seed: int) -> LeapfrogClassifier:
    torch.manual_seed(seed)
    network = LeapfrogClassifier(standard.shape[1], labels, recipe)
    optimiser = torch.optim.Adam(network.parameters(), recipe.rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.updates)
    with progress("flow", recipe.updates) as report:
        for update in range(1, recipe.updates + 1):
            rows = (
                torch.randint(len(classes), (recipe.batch,)) if len(classes) > recipe.batch else slice(None)
            )
            inputs = standard[rows] + recipe.input_noise * torch.randn_like(standard[rows])
            loss = nn.functional.cross_entropy(network(inputs), classes[rows])
            if not loss.isfinite():
                raise RhoplanError(f"training diverged at update {update}; try another --seed")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if recipe.anneal:
                schedule.step()
            report(update, f"loss {loss.item():.4f}")
    return network
