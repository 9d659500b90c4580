"""A task made of terms, the searches that pursue it, and the fidelity at which candidates are rolled out."""
