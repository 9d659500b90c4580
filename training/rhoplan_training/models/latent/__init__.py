"""The latent model: an encoder, and dynamics on what it gives."""
