"""Stage 6: measure planners through the serving engine, and choose the `auto` and `router` presets."""
