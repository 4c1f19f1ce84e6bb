"""The `lojaviva` subcommands. The application is imported lazily, so `--help` does not load it."""
