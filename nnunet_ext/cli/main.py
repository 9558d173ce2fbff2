"""The entry point. Commands import what they need when they run, so that help answers at once."""

import atexit
import os
import sys
from contextlib import suppress

import typer

from nnunet_ext import __version__
from nnunet_ext.cli import analysis, conversion, evaluation, free_running, review, setup
from nnunet_ext.cli.options import joined_folds
from nnunet_ext.cli.terminal import showing_log
from nnunet_ext.errors import InputError
from nnunet_ext.hardware import tune_cpu

app = typer.Typer(
    help="Cardiac MRI over time, for nnU-Net v2. Research use, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    analysis.analyze,
    analysis.cohort,
    review.review,
    analysis.predict,
    conversion.convert,
    free_running.propagate,
    free_running.reorient,
    free_running.split,
    free_running.merge,
    evaluation.evaluate,
    evaluation.crossval,
    setup.demo,
    setup.doctor,
    setup.register,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nnunet-ext {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


def main() -> None:
    try:
        with showing_log():
            app(joined_folds(sys.argv[1:]), prog_name="nnunet-ext")
    except (InputError, OSError, MemoryError) as error:
        cause = "there is not enough memory. " * isinstance(error, MemoryError)
        print("error:", " ".join(f"{cause}{error}".split()), file=sys.stderr)
        sys.exit(2)


def run() -> None:
    """``main`` in a process of its own, which may be tuned."""
    code = 1

    @atexit.register  # the first to be registered is the last to run
    def leave() -> None:
        """Taking PyTorch apart would cost a further 0.2 s and 100 MB."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(code)

    tune_cpu()
    try:
        main()
        code = 0
    except KeyboardInterrupt:  # Typer catches only one that comes within a command
        sys.exit(code := 130)
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise
