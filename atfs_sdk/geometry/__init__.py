"""Shapes, framings, alignment, texture masks and the epsilon projection, in numpy and Pillow.

A shape is (height, width). Image arrays are float32, shaped (N, C, H, W), from 0 to 1.
"""
