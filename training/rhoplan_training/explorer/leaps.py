"""Leaps: actions far from the policy's, which neither its noise nor its critic's slope would lead it to.

The functions take `level`, which maps states with their actions, (N, inputs), to the critic's (N,) levels.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_BLIND_SHARE = 0.1  # Of decisions, on which a leap is made whatever the critic thinks. It learns of leaps from these.
_TRIED_IN_ACTING, _TRIED_IN_LEARNING = 16, 6  # Leaps from each action. An update has many more rows.
_CHANGED = 2  # Of an action's numbers, on average. A leap in all of a dozen would never be the better.
_PULL = 2.0  # The weight of a leap's slope, beside that of the critic's own.
_NEAR = 0.1  # A squared distance. Under it, the critic's rounding would pass for a steep slope.


def take_leaps(level: Callable[[Tensor], Tensor], states: Tensor, actions: Tensor) -> Tensor:
    """What to do in place of `actions`: mostly the best of each and some leaps from it, and sometimes a blind leap."""
    leaps = _leaps(actions, _TRIED_IN_ACTING)
    _, best = _best(level, states, torch.cat([actions[:, None], leaps], dim=1))
    return torch.where(torch.rand_like(actions[:, :1]) < _BLIND_SHARE, leaps[:, 0], best)


def best_of_leaps(level: Callable[[Tensor], Tensor], states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """The highest level among each action and some leaps from it, and the action that has it.

    The draws are the same for every row and call, so the result is a function of the state, which a prior can learn.
    """
    draws = torch.rand(2, 1, _TRIED_IN_ACTING, actions.shape[1], generator=torch.Generator().manual_seed(0))
    return _best(level, states, torch.cat([actions[:, None], _drawn(actions, draws.to(actions.device))], dim=1))


@torch.no_grad()
def slope_to_leaps(level: Callable[[Tensor], Tensor], states: Tensor, actions: Tensor, levels: Tensor) -> Tensor:
    """The slope of the straight line from each action, which is worth `levels`, up to a better leap. Else zero."""
    reached, best = _best(level, states, _leaps(actions, _TRIED_IN_LEARNING))
    way = (best - actions).float()
    return _PULL * (reached - levels).clamp(min=0)[:, None] * way / (way.square().sum(dim=1, keepdim=True) + _NEAR)


def _leaps(actions: Tensor, count: int) -> Tensor:
    """(N, size) to (N, count, size)."""
    return _drawn(actions, torch.rand(2, len(actions), count, actions.shape[1], device=actions.device))


def _drawn(actions: Tensor, draws: Tensor) -> Tensor:
    """The leaps that uniform `draws` decide. Half of the new numbers are at a bound, where best actions often are."""
    (places, chances), size = draws, actions.shape[1]
    return torch.where(chances < _CHANGED / size, (4 * places - 2).clamp(-1, 1).to(actions.dtype), actions[:, None])


def _best(level: Callable[[Tensor], Tensor], states: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """The highest level among each state's choices, and the choice that has it."""
    rows, count, _ = choices.shape
    pairs = torch.cat([states[:, None].expand(-1, count, -1), choices], dim=2)
    highest, place = level(pairs.flatten(0, 1)).view(rows, count).max(dim=1)
    return highest, choices.take_along_dim(place[:, None, None], dim=1)[:, 0]
