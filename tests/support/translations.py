"""The path of the checkout, for tests that read its files or run its scripts."""

from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]
