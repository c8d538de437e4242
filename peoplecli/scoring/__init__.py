"""Streams files through an exported model. Nothing here imports torch or onnx."""
