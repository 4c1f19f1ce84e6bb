"""The command line and the background processes."""
