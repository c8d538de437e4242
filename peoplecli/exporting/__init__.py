"""From a saved model to one ONNX file, proved equal to the network before it is written."""
