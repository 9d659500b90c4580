"""The figures of Taha Bouhsine's "Depth on Demand" (2026) and its published results, to set beside ours."""

from dataclasses import dataclass

URL = "https://tahabouhsine.com/blog/depth-on-demand/"
ENDS = (0.3, 0.003)  # The tolerances at which the pairs below were measured.


@dataclass(frozen=True)
class Published:
    agreement: str
    accuracy: str  # By step doubling.
    trained_accuracy: str
    accepted_steps: tuple[float, float]
    leapfrog_calls: tuple[int, int]
    force_correlation: float  # Seed 0.


POST = {
    "moons": Published("99.9%", "99.9 to 100%", "99.9 to 100%", (15.9, 68.4), (27, 138), 0.42),
    "rings": Published("100%", "99.9 to 100%", "99.9 to 100%", (15.6, 68.3), (27, 139), 0.62),
    "spirals": Published("99.0 → 99.9%", "94.7%", "97.4%", (20.2, 95.5), (36, 199), 0.41),
}
