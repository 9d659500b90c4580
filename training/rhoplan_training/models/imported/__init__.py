"""A bundle from a user's own ONNX dynamics."""
