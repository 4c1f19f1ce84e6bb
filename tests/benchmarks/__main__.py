"""`python -m tests.benchmarks NAME [OPTIONS]` runs the `main` of one module of this package."""

import argparse
from importlib import import_module
from pathlib import Path

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks")
scenarios = parser.add_subparsers(required=True)
for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
    module = import_module(f"tests.benchmarks.{path.stem}")
    if hasattr(module, "main"):
        scenario = scenarios.add_parser(path.stem, help=module.__doc__.splitlines()[0])
        scenario.set_defaults(main=module.main)
        for name, default in getattr(module, "OPTIONS", {}).items():
            scenario.add_argument(f"--{name}", type=type(default), default=default)
options = vars(parser.parse_args())
options.pop("main")(**options)
