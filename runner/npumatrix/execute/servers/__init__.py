"""The runner's side of the processes in an environment: starting them, and hearing from them."""
