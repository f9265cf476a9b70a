"""C, CUDA, ONNX and build files. Python does the arithmetic here, and the templates hold all of the text."""
