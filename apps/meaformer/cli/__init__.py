"""The `meaformer` command. Each public module here is one subcommand, named `command` inside."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module

import typer

from meaformer.lib.core.errors import MeaFormerError

REFUSED = 2


def build_app() -> typer.Typer:
    # Typer's own tracebacks print local variables, which can hold patient data.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def meaformer(context: typer.Context) -> None:
        """Measure, track and assess lesions on CT. For research; not a medical device."""
        # Searching pandas' and torch's objects for cycles, as they load and at exit, takes a
        # second. A server runs long enough to need its collections.
        atexit.register(gc.freeze)
        if context.invoked_subcommand not in ("serve", "demo"):
            gc.set_threshold(100_000)

    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            command = import_module(f"{__name__}.{module.name}").command
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=module.name)
            else:
                app.command(module.name)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    try:
        build_app()(arguments, prog_name="meaformer")
    except MeaFormerError as error:
        _refuse(str(error))
    except OSError as error:
        names = " and ".join(str(name) for name in (error.filename, error.filename2) if name)
        _refuse(f"{names}: {error.strerror}." if names else str(error))
    except MemoryError:
        _refuse("There is not enough memory. Close other programs, or give a smaller input.")


def _refuse(words: str) -> None:
    print(f"meaformer: {words}", file=sys.stderr)
    sys.exit(REFUSED)
