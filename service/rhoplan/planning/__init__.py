"""CEM, the depth strategies that roll its candidates out, and the objectives that score them."""
