"""The ``mlnet`` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import mlnet
from mlnet.cli import demo, fit, report, table
from mlnet.cli.messages import in_options


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see --help\n")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command. A fault in the input is one line on standard error, and exit status 1."""
    parser = _Parser(prog="mlnet", description=mlnet.__doc__)
    parser.add_argument("--version", action="version", version=f"mlnet {mlnet.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for command in (fit, report, table, demo):
        command.add_command(commands)
    arguments = parser.parse_args(fit.with_default_kind(sys.argv[1:] if argv is None else argv))

    arguments.reword = partial(in_options, commands.choices["fit"])

    def say(kind: str, message: object) -> None:
        text = arguments.reword(" ".join(str(message).split()))
        print(f"mlnet: {kind}: {text}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say("warning", message)
        try:
            arguments.run(arguments)
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            say("error", str(error) or "out of memory")
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(130)
