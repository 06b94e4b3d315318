"""`audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from redraft.cli import options
from redraft.cli.terminal import json_output, progress, say, table
from redraft.core.text import counted

if TYPE_CHECKING:
    from redraft.evaluation.audit import Audit, Share


def audit(
    target: options.Target,
    data: Annotated[
        Path | None, Option(help="Audit on these rows, and not the test split.", callback=options.dataset)
    ] = None,
    mapped: options.Map = None,
    track: Annotated[bool, Option(help="Log to MLflow.")] = True,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    method: options.Method = None,
    given: options.Set = None,
    rounds: options.Rounds = None,
    feedback: options.Feedback = None,
    reply_tokens: options.ReplyTokens = None,
    limit: options.Limit = None,
    threads: options.Threads = options.THREADS,
    max_calls: options.MaxCalls = None,
    max_tokens: options.MaxTokens = None,
    max_cost: options.MaxCost = None,
    price: options.Price = None,
    no_cache: options.NoCache = False,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Rerun the refiner with altered critiques, to see whether they cause the fixes."""
    from redraft.jobs.audit import audit

    with json_output(as_json) as emit:
        with progress("calls") as show:
            found = audit(
                target,
                options.model_options(model, api_base, no_cache, price),
                method=method,
                data=data,
                columns=options.columns(mapped, data),
                limit=limit,
                budget=options.budget(max_calls, max_tokens, max_cost),
                threads=threads,
                trust_code=trust_code,
                track=track,
                on_progress=show,
                reply_tokens=reply_tokens,
                **options.settings(method, given, rounds, feedback),
            )
        emit({**found.model_dump(mode="json"), "verdict": found.verdict}) if as_json else show_audit(found)


def show_audit(found: "Audit") -> None:
    from redraft.cli.render import usage_line
    from redraft.evaluation.heldout import points

    if found.reliance.n:
        rows = f"{found.reliance.n} of {counted(found.rows, 'row')}"
        say(f"Reliance {_share(found.reliance)}, on the first rewrite in {rows}", "bold")
        table(
            ["The critique is", ">Rows", ">Outputs changed", ">Score against the rerun"],
            [
                (name, e.changed.n, _share(e.changed), points(e.score))
                for name, e in found.effects.items()
                if e.changed.n
            ],
        )
        if lacking := [name for name, effect in found.effects.items() if not effect.changed.n]:
            say(f"Not measured, as no different critique could be made or the cap ran out: {', '.join(lacking)}.")
    for name, curve in found.curves.items():
        say(f"\n{name.capitalize()}: the area over the curve is {curve.area:.2f}", "bold")
        table(
            [">Steps left intact", ">Rows", ">Same answer"],
            [(f"{at:.0%}", share.n, _share(share)) for at, share in curve.same_answer.items()],
        )
    if found.curves:
        say("Near 1, an area says that the answer rests on the steps; near 0, that they are told afterwards.")
        say('"Same" is against the answer that the model gives when asked again with the steps unaltered.')
    say(usage_line(found.usage), "dim")
    say(found.verdict, "bold")


def _share(share: "Share") -> str:
    return f"{share.mean:.2f} [{share.interval[0]:.2f}, {share.interval[1]:.2f}]"
