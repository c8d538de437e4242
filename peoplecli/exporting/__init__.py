"""From a saved model to one ONNX file, checked against the network before it is written."""
