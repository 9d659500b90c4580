"""What is stored: manifests, episodes, and the folder that holds them."""
