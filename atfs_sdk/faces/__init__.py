"""Face detection, alignment and recognition on ONNX Runtime. Nothing here imports torch.

Coordinates are continuous (x, y) pairs: the center of the top left pixel is (0.5, 0.5).
"""
