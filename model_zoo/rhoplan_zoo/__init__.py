"""Trained bundles, as package data. `recipes/` holds what each was built from."""

from pathlib import Path

__all__ = ["BUNDLES", "RECIPES"]

BUNDLES = Path(__file__).parent / "bundles"
RECIPES = Path(__file__).parent / "recipes"
