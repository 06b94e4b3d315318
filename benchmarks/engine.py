"""The embedded engine's speed: against an earlier commit, a native build and llama.cpp's own server.

    python benchmarks/engine.py [--released CHECKOUT] [--native FOLDER] [--max-calls 130] [--requests 32]

Each arm runs in a process of its own, one after another, with no journal. Keep the machine idle meanwhile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from redraft.core.progress import Progress
from redraft.core.time_left import TimeLeft
from redraft.models.connect import DEFAULT_MODEL

HERE = Path(__file__).resolve().parent
# Slots, and whether they share one KV cache.
SERVERS = {"4-shared": (4, True), "8-shared": (8, True), "8-separate": (8, False)}

Result = dict[str, Any]


def run_arm(code: list[Path], **job: Any) -> Result:
    """Run one job of engine_arms.py, with `code` first on its path."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "job.json")
        file.write_text(json.dumps(job))
        env = os.environ | {"PYTHONPATH": os.pathsep.join(str(path.resolve()) for path in code)}
        subprocess.run([sys.executable, HERE / "engine_arms.py", file], env=env, check=True)
        return json.loads(file.read_text())


def time_left_errors(result: Result) -> list[float]:
    """Each estimate's relative error, from a fifth of the way in until a tenth is left."""
    clock, end, errors = TimeLeft(), result["seconds"], []
    for now, done, total in result["progress"]:
        left = clock.seconds(Progress(stage="", done=done, total=total), now)
        if left is not None and 0.2 * end <= now <= 0.9 * end:
            errors.append(left / (end - now) - 1)
    return errors


def compile_row(name: str, result: Result, baseline: Result) -> str:
    errors = time_left_errors(result)
    within = sum(abs(error) <= 0.3 for error in errors)
    time_left = f"{min(errors):+.0%} to {max(errors):+.0%}; {within} of {len(errors)} within 30%" if errors else ""
    return (
        f"| {name} | {len(result['requests'])} | {result['output_tokens']} | {result['seconds']:.0f} | "
        f"{result['cpu_seconds']:.0f} | {baseline['seconds'] / result['seconds']:.2f} | {time_left} |"
    )


def replay_row(name: str, result: Result, ours: Result) -> str:
    return (
        f"| {name} | {result['output_tokens']} | {60 * result['calls'] / result['seconds']:.1f} | "
        f"{result['cpu_seconds']:.0f} | {result['seconds'] / ours['seconds']:.0%} |"
    )


def compare_compiles(code: dict[str, list[Path]], args: argparse.Namespace) -> list[Result]:
    """Returns the middle of our compile's requests, which has every step's calls as they really come."""
    print("\n| Compile | Calls | Tokens written | Seconds | CPU seconds | Speed-up | Error of the time left |")
    print("|---|--:|--:|--:|--:|--:|---|")
    compiles = {}
    for name, paths in code.items():
        compiles[name] = run_arm(paths, arm="compile", model=args.model, max_calls=args.max_calls)
        print(compile_row(name, compiles[name], next(iter(compiles.values()))))
        if args.out:
            args.out.write_text(json.dumps(compiles))
    requests = compiles["ours"]["requests"]
    return requests[max(0, (len(requests) - args.requests) // 2) :][: args.requests]


def compare_replays(title: str, requests: list[Result], code: dict[str, list[Path]], args: argparse.Namespace) -> None:
    print(f"\n| {len(requests)} {title} | Tokens written | Calls a minute | CPU seconds | Our pace over theirs |")
    print("|---|--:|--:|--:|--:|")
    job = {"model": args.model, "requests": requests}
    ours = run_arm(code["ours"], arm="engine", **job)
    for name, paths in code.items():
        print(replay_row(name, ours if name == "ours" else run_arm(paths, arm="engine", **job), ours))
    for name in args.servers:
        slots, shared = SERVERS[name]
        result = run_arm(code["ours"], arm="server", slots=slots, shared=shared, **job)
        print(replay_row(f"llama.cpp's server, {name}", result, ours))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--released", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument("--native", type=Path, help="a folder that holds a native build of xllamacpp")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--parts", nargs="+", choices=("compile", "sql"), default=("compile", "sql"))
    parser.add_argument("--max-calls", type=int, default=130)
    parser.add_argument("--requests", type=int, default=32, help="how many requests a replay has")
    parser.add_argument("--servers", nargs="*", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--out", type=Path, help="keep the compiles' requests and progress here, as JSON")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    code = {"released": [args.released / "src"]} if args.released else {}
    code["ours"] = [HERE.parent / "src"]
    if args.native:
        code["ours, native build"] = [args.native, *code["ours"]]
    if "compile" in args.parts:
        compare_replays("requests of a compile", compare_compiles(code, args), code, args)
    if "sql" in args.parts:
        drafts = run_arm(code["ours"], arm="sql", model=args.model, rows=args.requests)["requests"]
        compare_replays("drafts of SQL", drafts, code, args)


if __name__ == "__main__":
    main()
