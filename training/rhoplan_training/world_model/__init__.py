"""A world model, from episodes to a bundle."""
