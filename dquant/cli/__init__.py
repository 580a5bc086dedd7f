"""The `dquant` command. Nothing heavy is imported until the arguments have been read."""

import gc
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from dquant.cli.parser import Exit, build_parser

__all__ = ["Exit", "build_parser", "main", "run"]


def run() -> int:
    """The command as a process of its own."""
    # Imports make a million objects that all live on. Walking them takes a quarter of a short run.
    gc.set_threshold(200_000)
    try:
        return main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    # A scheduler's time limit then cancels the batch jobs and removes unfinished files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        code = import_module(f"dquant.cli.{options.command}").run(options)
        sys.stdout.flush()
        return code or Exit.FINE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13
    except Exception as error:
        if options.debug:
            raise
        if isinstance(error, ValueError | OSError | ImportError):
            print(f"dquant: {_for_the_shell(error, vars(options))}", file=sys.stderr)
            return Exit.BAD_INPUT
        message = f"{type(error).__name__}: {_for_the_shell(error, {})}"
        print(f"dquant: {message} (--debug shows where)", file=sys.stderr)
        return Exit.FAULT
    finally:
        signal.signal(signal.SIGTERM, before)


def _for_the_shell(error: Exception, options: dict[str, object]) -> str:
    """One line, with flags where the library names keywords."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2]
        if name not in options:
            return match[0]
        if value in ("True", "False") and name != "where":
            return f"--{'no-' * (value == 'False')}{name.replace('_', '-')}"
        return f"--{name.replace('_', '-')} {value}".rstrip()

    text = "".join(c if c.isprintable() else " " for c in " ".join(str(error).split()))
    text = re.sub(r"""(?<![^\s(])([a-z_]+)=(True|False|"[^"]*"|'[^']*'|\d+|)""", flag, text)
    return text.replace(" to open_events", "")
