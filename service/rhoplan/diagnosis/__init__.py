"""ρ, depth curves and the regime rule."""
