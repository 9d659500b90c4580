"""What every kind of training needs: checkpoints, devices, seeds, progress, small networks and their graphs."""
