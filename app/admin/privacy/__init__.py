"""Export and deletion of an account by its owner."""
