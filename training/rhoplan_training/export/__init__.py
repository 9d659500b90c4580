"""From torch to the ONNX graphs of a bundle."""
