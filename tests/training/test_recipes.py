from pathlib import Path

from rhoplan_training.config import make_config
from rhoplan_training.recipes import section
from rhoplan_training.support.markdown import read_section


def test_the_reference_is_current():
    written = read_section(Path(__file__).parents[2] / "docs/settings.md", "recipes")
    assert written == section(), "run: python -m rhoplan_training.recipes"
    assert "| `warmup` | `200`; state model `50` | Steps over which the rate rises. |" in written


def test_a_recipes_own_settings_outrank_the_state_models_defaults():
    """Even where a value equals the latent model's default."""
    fit = make_config("compact", {"fit": {"k": 4, "steps": 4000}}).for_state_model(1_000_000).fit
    assert (fit.k, fit.steps, fit.batch) == (4, 4000, 128)
    assert [make_config("compact").for_state_model(size).fit.steps for size in (500, 60_000, 10**7)] == [
        1500,
        3000,
        6000,
    ]
