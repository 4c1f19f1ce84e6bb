"""Tests of the command line and the background processes."""
