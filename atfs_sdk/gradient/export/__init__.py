"""Plain ONNX graphs: of each network, and of an extractor's loss gradient."""
