"""What the commands for a user's own data do: bench, verify, check and preview."""
