"""Who loads the samples: the caller, threads or processes."""
