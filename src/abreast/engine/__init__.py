"""Training on any number of processes. Nothing here knows what a task's data is."""
