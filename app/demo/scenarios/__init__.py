"""One module per feature, each with a `build_scenario` that returns its `Scenario`."""
