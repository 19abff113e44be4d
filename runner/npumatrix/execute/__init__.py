"""Running jobs: the queue, the hosts, and the processes on them."""
