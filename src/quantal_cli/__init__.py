"""The `quantal` command. It lives beside the library so that `--help` need not import JAX."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from quantal_cli.arguments import make_parser
lazy from quantal.text import printable
lazy from quantal_cli import commands


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the console cannot show must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = make_parser().parse_args(argv)
    if argv is None:
        # Imports and tracing make a million lasting objects, which collections would scan in vain.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    try:
        return commands.run(options)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, TypeError, LookupError, OSError, ImportError) as error:
        print(f"quantal: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        resume = (
            "; run the same command to resume" if options.command == "study" and options.out else ""
        )
        print(f"quantal: interrupted{resume}", file=sys.stderr)
        return 130
