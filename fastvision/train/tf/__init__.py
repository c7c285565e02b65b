"""The TensorFlow side."""
