"""From samples to a batch, and the memory that holds it."""
