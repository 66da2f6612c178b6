"""Everything that needs torch: PGD, the networks' definitions, the back ends and ONNX export.

Images are tensors shaped (N, 3, H, W), from 0 to 1.
"""
