"""`port`: carries a contributor's change to the other versions, each as a commit on a new local branch."""
