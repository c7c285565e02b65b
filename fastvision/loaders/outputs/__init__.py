"""Where batches go besides the CPU: a GPU, or tf.data."""
