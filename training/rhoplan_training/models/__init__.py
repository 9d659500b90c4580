"""The kinds of model, and what they share."""
