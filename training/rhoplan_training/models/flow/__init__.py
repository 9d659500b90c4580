"""Flow networks: leapfrog classifiers, from examples to a bundle."""
