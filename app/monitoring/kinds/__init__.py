"""Monitor kinds: one module and one `MonitorKind` descriptor per kind."""
