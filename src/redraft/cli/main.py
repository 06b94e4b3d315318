"""The commands, and how a failure becomes a message and an exit status."""

import json
import logging
import os
import sys

import typer

from redraft.cli import align, audit, compile, evaluate, feedback, run, serve, ship, show, start, train
from redraft.cli.terminal import Notices, complain
from redraft.core.errors import InputError, RedraftError

app = typer.Typer(
    help="Draft, critique, refine: tune the critic on your task, and see whether it pays.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(start.init)
app.command()(start.tasks)
app.command()(run.run)
app.command()(compile.compile)
app.command("eval")(evaluate.evaluate)
app.command()(evaluate.compare)
app.command()(align.align)
app.command()(audit.audit)
app.command()(train.train)
app.command()(show.show)
app.command()(show.diff)
app.command()(show.export)
app.command()(ship.promote)
app.command()(serve.serve)
app.command()(feedback.feedback)
app.command()(ship.upload)
app.command()(start.ui)


def main() -> None:
    logger = logging.getLogger("redraft")
    logger.handlers, logger.propagate = [Notices()], False
    logger.setLevel(logging.INFO)
    # Cut-off replies are counted and reported; DSPy would also warn of each one.
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)
    try:
        app(prog_name="redraft")
    except BrokenPipeError:
        sys.exit(1)
    except (RedraftError, OSError) as error:
        complain(f"Error: {error}")
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error)}))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as ending:
        if ending.code == 2 and "--json" in sys.argv:
            print(json.dumps({"error": "wrong usage: see standard error"}))
        if ending.code == 130:
            complain("Interrupted. Finished calls are kept: run the same command to resume.")
            sys.stdout.flush()
            os._exit(130)  # An ordinary exit would wait for the calls in flight.
        raise
