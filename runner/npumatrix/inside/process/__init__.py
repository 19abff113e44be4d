"""The processes that surround a task: the server that forks it, and the supervisor that watches it."""
