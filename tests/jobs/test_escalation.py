"""`compile --escalate`, on a cheap and a strong model that sort numbered tickets."""

import json
import math
import re
import shlex
from pathlib import Path

import dspy
import openai
import pytest
from dspy import lm15
from support.agents import tagged
from support.engine import Scripted
from support.files import ROOT, write_rows
from support.served import serve_process

import redraft
from redraft import Budget, InputError, SelfRefine, Task
from redraft.optimizers.choose import Outcome
from redraft.optimizers.escalation import shortfall

PRICES = {"cheap": (0.1, 0.4), "strong": (3.0, 12.0)}
QUICK = {"track": False, "baselines": False, "demos": 0, "threads": 1}
TEAMS = ("billing", "shipping", "returns")


def tickets(numbers):
    return [{"ticket": f"ticket {n}", "team": TEAMS[n % 3]} for n in numbers]


DATA = {"train": tickets(range(12)), "dev": tickets(range(100, 140)), "test": tickets(range(200, 240))}


def task(**options):
    return Task("triage", "Name the team.", ["ticket"], label="team", metric="exact_match", data=DATA, **options)


def number_in(messages):
    found = re.findall(r"ticket (\d+)", messages[-1]["content"])
    return int(found[-1]) if found else 0


def is_hard(number):
    return number % 4 == 0


class Rated(str):
    def __new__(cls, text, probability):
        reply = super().__new__(cls, text)
        top = [lm15.TopLogprob(text, math.log(probability))]
        reply.logprobs = [lm15.TokenLogprob(text, math.log(probability), top=top)]
        return reply


def unsure_when_wrong(messages):
    n = number_in(messages)
    return Rated("sales", 0.3 + n % 7 / 100) if is_hard(n) else Rated(TEAMS[n % 3], 0.9 + n % 7 / 100)


def guessing():
    """Has no token probabilities, and gives another wrong answer each time that it is asked about a hard ticket."""
    guesses = iter(range(10**6))
    return lambda messages: f"team{next(guesses)}" if is_hard(n := number_in(messages)) else TEAMS[n % 3]


def always_right(messages):
    return TEAMS[number_in(messages) % 3]


def in_tags(script):
    return lambda messages: tagged(plan="So.", team=script(messages))


class Models:
    def __init__(self, cheap=unsure_when_wrong, strong=always_right, prices=PRICES):
        self.cheap, self.strong = Scripted(cheap, "cheap"), Scripted(strong, "strong")
        self.prices = prices

    def compile(self, source=None, **options):
        model = redraft.connect(self.cheap.lm, price=self.prices)
        return redraft.compile(source or task(), model, **{"escalate": self.strong.lm, **QUICK, **options})


def escalated_numbers(report):
    return {int(row.inputs["ticket"].split()[1]) for row in report.rows if "escalate" in row.usage.steps}


HARD = {n for n in range(200, 240) if is_hard(n)}


def test_only_the_unsure_rows_go_to_the_strong_model_which_is_asked_once_for_each_row():
    models = Models()
    result = models.compile(rounds=1)
    tuned, strong = result.held_out.tuned, result.held_out.strong_alone
    assert (result.held_out.draft.score, tuned.score, strong.score) == (0.75, 1, 1)
    assert escalated_numbers(tuned) == HARD
    assert tuned.dollars_per_1000_rows == pytest.approx(strong.dollars_per_1000_rows * (1 / 4 + 1 / 30))
    assert len(models.strong.requests) == 80
    reports = {report["name"]: report for report in result.to_json()["test"]["reports"]}
    assert (reports["tuned"]["escalated"], reports["tuned"]["without_least_sure"]["25"]["n"]) == (0.25, 30)
    assert "Escalating pays" in result.held_out.verdict
    assert "on 25% of the test rows" in result.held_out.against_strong_alone


def test_a_task_with_a_check_escalates_when_a_trained_reviewer_faults_a_draft_that_the_check_passes():
    checks = [{"use": "forbidden_words", "words": ["guarantee"], "required": True}]
    data = {**DATA, "train": tickets(range(40))}
    source = Task("triage", "Name the team.", ["ticket"], label="team", metric="exact_match", data=data, checks=checks)
    assert Models().compile(source, rounds=2, demos=2).held_out.tuned.score == 1


def test_the_strong_model_gets_the_tuned_prompt_and_no_other():
    models = Models()
    result = models.compile(rounds=1, demos=4, tune=["draft"])
    models.cheap.requests.clear()
    result.program(ticket="ticket 1000")
    assert models.strong.requests[-1] == models.cheap.requests[0]
    assert len({json.dumps(messages[:-1]) for messages in models.strong.requests}) == 1


def test_with_no_token_probabilities_a_second_draft_shows_which_rows_are_hard():
    result = Models(guessing()).compile()
    assert result.variant.settings.repair == ("resample", "escalate")
    assert (result.held_out.tuned.score, escalated_numbers(result.held_out.tuned)) == (1, HARD)


def test_the_choice_is_in_dollars_so_a_second_draft_is_dropped_where_the_strong_model_costs_little_more():
    result = Models(guessing(), prices={"cheap": (1, 1), "strong": (1.1, 1.1)}).compile()
    assert result.variant.settings.repair == ("escalate",)
    assert result.held_out.tuned.escalated == 1
    assert any("costs more than the strong model alone" in note for note in result.search.notes)


@pytest.mark.parametrize("wrong", ["", "Sales team"])
def test_an_unusable_draft_or_one_that_fails_a_check_is_escalated(wrong):
    models = Models(lambda messages: wrong if is_hard(n := number_in(messages)) else TEAMS[n % 3])
    tuned = models.compile(task(checks=[{"use": "max_words", "limit": 1}]), rounds=1).held_out.tuned
    assert (tuned.score, escalated_numbers(tuned)) == (1, HARD)


@pytest.mark.parametrize("prices", [PRICES, None])
def test_a_strong_model_that_is_no_better_is_not_used(prices):
    result = Models(strong=unsure_when_wrong, prices=prices).compile()
    assert (result.held_out.tuned.escalated, result.held_out.strong_alone.score) == (0, 0.75)
    assert "escalate" not in result.variant.steps


@pytest.mark.parametrize("has_own_model", [False, True])
def test_a_module_of_your_own_runs_whole_on_the_strong_model(has_own_model):
    models, module = Models(in_tags(guessing()), in_tags(always_right)), dspy.ChainOfThought("ticket -> team")
    if has_own_model:
        module.set_lm(models.cheap.lm)
    result = models.compile(module, data=DATA, metric=lambda row, prediction, trace=None: row.team == prediction.team)
    assert (result.held_out.tuned.score, escalated_numbers(result.held_out.tuned)) == (1, HARD)
    assert result.held_out.strong_alone.score == 1
    loaded = redraft.load(result.variant, {"draft": models.cheap.lm, "escalate": models.strong.lm}, task=module)
    assert loaded(ticket="ticket 1000").team == "shipping"


@pytest.mark.parametrize(("own", "expected"), [("111100", 0), ("001111", 2 / 6), ("111000", 2 / 6), ("111111", -0.098)])
def test_a_policy_that_draws_level_by_winning_some_rows_and_losing_others_is_not_yet_as_good(own, expected):
    own, strong = ({row: Outcome(int(score), 1, 1) for row, score in enumerate(each)} for each in (own, "111100"))
    assert shortfall(own, strong) == pytest.approx(expected, abs=0.001)


def test_a_free_model_drafts_twice_to_save_a_priced_one_though_that_takes_more_tokens():
    result = Models(guessing(), prices={"cheap": (0, 0), "strong": (0.1, 0.1)}).compile()
    assert escalated_numbers(result.held_out.tuned) == HARD


def test_a_variant_that_escalates_can_be_compiled_again():
    models = Models()
    first = models.compile(rounds=1).variant
    both = {"draft": redraft.connect(models.cheap.lm, price=PRICES), "escalate": models.strong.lm}
    again = redraft.compile(first, both, data=DATA, escalate=models.strong.lm, **QUICK)
    assert (again.held_out.start.score, escalated_numbers(again.held_out.tuned)) == (1, HARD)


def test_a_program_is_saved_and_loaded_through_dspy():
    models = Models()
    models.compile(rounds=1).program.save("program.json")
    program = SelfRefine(task(), {"draft": models.cheap.lm, "escalate": models.strong.lm})
    program.load("program.json")
    assert [attempt.note for attempt in program(ticket="ticket 1000").attempts] == ["", "escalate"]
    with pytest.raises(InputError, match="needs the stronger model"):
        SelfRefine(task(), models.cheap.lm).load("program.json")


@pytest.mark.parametrize(
    "budget", [Budget(max_calls=260), Budget(max_tokens=30_000), Budget(max_cost=0.15)], ids=["calls", "tokens", "cost"]
)
def test_a_cap_holds_for_both_models_together(budget):
    models = Models()
    result = models.compile(task(reply_tokens=16), rounds=1, budget=budget)
    paid = result.usage.paid
    assert paid.calls == len(models.cheap.requests) + len(models.strong.requests)
    assert budget.passed_by(paid) is None
    assert result.held_out.tuned.score == 1
    assert 0 < result.held_out.tuned.escalated < 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": 0}, "needs a round"),
        ({"method": "best-of-n"}, "another method"),
        ({"method": "auto"}, "--method auto"),
        ({"repair": "hint"}, "the settings repair"),
        ({"optimizer": "bootstrap"}, "another --optimizer"),
        ({"search_calls": 45}, "needs 12 dev rows to fit p_correct, and the cap covers"),
        ({"data": DATA | {"dev": DATA["dev"][:5]}}, "needs 12 dev rows to fit p_correct, and there are 5"),
        ({"budget": Budget(max_cost=5)}, "price of strong"),
    ],
)
def test_it_is_refused_before_any_call_where_it_cannot_apply(options, message):
    models = Models(prices={"cheap": PRICES["cheap"]})
    with pytest.raises(InputError, match=message):
        models.compile(**options)
    assert not models.cheap.requests + models.strong.requests


def test_a_pipeline_and_the_drafters_own_model_are_refused():
    class Triage(dspy.Module):
        def __init__(self):
            self.sort = SelfRefine("ticket -> team")

        def forward(self, ticket):
            return self.sort(ticket=ticket)

    models = Models()
    with pytest.raises(InputError, match="a pipeline"):
        models.compile(Triage(), data=DATA, metric=lambda row, prediction, trace=None: row.team == prediction.team)
    with pytest.raises(InputError, match="already writes the drafts"):
        models.compile(escalate=models.cheap.lm)


def test_the_score_that_is_left_without_the_least_sure_rows():
    """Four of the 40 rows go to a person, or ten. Exactly ten are wrong, and those are the least sure."""
    model = Models().cheap.lm
    settings = {"rounds": 1, "repair": "resample", "ask_critic": False, "stop_probability": 0.01}
    report = redraft.evaluate(task(), model, weights={"likelihood": 4.0}, **settings)
    left = report.to_json()["without_least_sure"]
    assert [(share["n"], share["score"]) for share in left.values()] == [(36, 30 / 36), (30, 1)]
    assert left["25"]["lowest_p_correct"] == pytest.approx(1 / (1 + math.exp(-4 * 0.4)))
    assert redraft.evaluate(task(), model, rounds=0).to_json()["without_least_sure"] == {}


def test_the_documented_commands_from_compile_to_a_served_alias(cli, serve, client, monkeypatch):
    """One server has both models, and tells them apart by name."""
    import mlflow

    cheap = guessing()
    server = serve(lambda messages: (always_right if server.bodies[-1]["model"] == "large" else cheap)(messages))
    for name, rows in DATA.items():
        write_rows(Path(f"{name}.jsonl"), rows)
    Path("triage.toml").write_text(
        'name = "triage"\nbrief = "Name the team."\ninputs = ["ticket"]\nlabel = "team"\nmetric = "exact_match"\n'
        'data = { train = "train.jsonl", dev = "dev.jsonl", test = "test.jsonl" }\n'
    )
    page = (ROOT / "docs/production.md").read_text()
    command = shlex.split(
        re.search(r"^redraft (compile .*--escalate (?:.*\\\n)*.*)", page, re.M)[1].replace("\\\n", "")
    )
    compiled = cli(*command, "--api-base", server.url, "--threads", 1, "--demos", 0, "--no-baselines")
    assert compiled.status == 0, compiled.err
    said = " ".join(compiled.out.split())
    for words in ("or: strong model alone", "on 25% of the test rows", "least sure 25%", "a draft by the strong model"):
        assert words in said
    variant = redraft.Variant.load("variant.json")
    assert (variant.steps["escalate"].model, variant.prices["large"]) == ("large", (3, 12))
    metrics = client.get_run(re.search(r"MLflow run (\w+)", said)[1]).data.metrics
    assert [metrics[name] for name in ("escalated", "strong_model_alone_score")] == [0.25, 1]
    assert metrics["score_without_least_sure_10"] == 1

    evaluated = cli("eval", "variant.json", "--api-base", server.url, "--threads", 1, "--no-track", "--json").json
    assert (evaluated["score"], evaluated["escalated"]) == (1, 0.25)
    assert "escalate" in cli("show", "variant.json").out
    assert cli("promote", "variant.json").status == 0
    monkeypatch.setenv("REDRAFT_API_BASE", server.url)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    served = mlflow.pyfunc.load_model("models:/triage@production")
    assert served.predict([{"ticket": "ticket 1000"}])[0]["output"] == "shipping"
    with serve_process("triage@production", "--api-base", server.url) as running:
        chat = openai.OpenAI(base_url=running.url, api_key="none").chat.completions
        reply = chat.create(model="triage", messages=[{"role": "user", "content": "ticket 1004"}])
    assert (reply.choices[0].message.content, server.bodies[-1]["model"]) == ("returns", "large")


def test_the_benchmark_reads_no_test_row_and_resumes_from_the_journal(serve, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import escalation

    def script(messages):
        if "\nCurrent rules:" in messages[-1]["content"]:
            return "{}"
        is_wrong = server.bodies[-1]["model"] == "small" and is_hard(number_in(messages))
        return "Sales team" if is_wrong else always_right(messages)

    server, data = serve(script), DATA | {"dev": tickets(range(100, 180))}
    checked = task(checks=[{"use": "max_words", "limit": 1}]).with_data(data)
    monkeypatch.setitem(escalation.SIX_SETS, "triage", lambda folder: checked)
    flags = f"--datasets . --sets triage --small small --large large --api-base {server.url} --out found".split()
    escalation.main(flags)
    found, calls = json.loads(Path("found/triage.json").read_text()), len(server.bodies)
    assert [arm["score"][0] for arm in found["arms"].values()] == [1, 38 / 50, 1]
    assert found["escalated"][0] == 12 / 50
    assert "Escalated: 24.0 [" in capsys.readouterr().out
    asked = [body["messages"] for body in server.bodies if body["model"] == "large"]
    assert (sorted(map(number_in, asked)), len({json.dumps(each[:-1]) for each in asked})) == ([*range(100, 180)], 1)
    assert max(map(number_in, server.requests)) < 200
    escalation.main(flags)
    assert len(server.bodies) == calls
