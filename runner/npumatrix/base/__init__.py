"""What every other package needs: errors, files, locks, the cache, and stopping."""
