"""Data parallelism for TensorFlow and Keras.

The user's program runs once, in the caller, on whole batches. Its step is traced, and `partition` finds the operations
that treat each sample alone. Replicas run those on their rows of the batch, and hold no state. All else stays with the
caller, so the result is one process's whatever the model, the loss or the optimizer does.
"""
