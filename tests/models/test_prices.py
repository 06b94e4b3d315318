"""Each call is billed at its own model's price, and a cap on cost is never passed."""

import dspy
import pytest
from support.files import COVERAGE, write_task
from support.provider import Rules, Stopped
from support.writer import concepts_task

import redraft
from redraft import Budget, InputError
from redraft.core.errors import BudgetSpentError
from redraft.models.meter import metering
from redraft.variants.model_options import ModelOptions

PRICES = {"scripted": (10, 40), "big": (30, 150)}
HAIKU, GPT = "anthropic/claude-haiku-4-5", "openai/gpt-5.4"
CACHE_READ = {"input_tokens": 0, "cache_read_input_tokens": 10**5, "cache_creation_input_tokens": 0}
CACHE_WRITE = {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 10**5}
JUDGE = '[rubric]\nclarity = "It is clear."\n[metric]\nuse = "judge"\nmodel = "big"'
QUICK = ["--no-track", "--no-baselines", "--search-calls", 60]


def bill(server):
    """The dollars that the server's own log adds up to."""
    return sum(
        (usage["prompt_tokens"] * PRICES[model][0] + usage["completion_tokens"] * PRICES[model][1]) / 1e6
        for model, usage in server.billed
    )


def test_a_compile_with_two_models_is_billed_as_the_server_bills_it_and_keeps_to_the_cap(cli, server):
    task = write_task(f"reply_tokens = 20\n{COVERAGE}", count=150)
    flags = [*server.flags, "--teacher", "big", "--price", "10,40", "--price", "big=30,150", "--no-cache", "--no-track"]

    def spent(*cap):
        server.billed.clear()
        reported = cli("compile", task, *flags, *cap, "--json").json["usage"]["paid"]["cost"]
        assert {model for model, _ in server.billed} == set(PRICES)
        assert reported == pytest.approx(bill(server), rel=0.01)
        return bill(server)

    cap = 0.75 * spent()
    assert spent("--max-cost", cap) <= cap


def test_a_price_without_a_name_leaves_a_teachers_list_price_alone():
    options = ModelOptions("small", "http://127.0.0.1:1/v1", price=(0.1, 0.4))
    assert (options.main().price, options.other("big").price) == ((0.1, 0.4), None)
    assert options.other(HAIKU).price == pytest.approx((1, 5))
    in_python = ModelOptions(redraft.connect(GPT, price={"hosted_vllm/big": (30, 150)}))
    assert in_python.other("hosted_vllm/big").price == (30, 150)


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        (COVERAGE, ["--teacher", "big"]),
        (f'{COVERAGE}\n[critique]\nmodel = "big"', []),
        (JUDGE, []),
    ],
)
def test_a_cap_with_an_unpriced_model_is_refused_before_any_call(cli, server, task, flags):
    ended = cli("compile", write_task(task), *server.flags, *flags, "--price", "1,2", "--max-cost", 5, *QUICK)
    assert (ended.status, "--price big=IN,OUT" in " ".join(ended.err.split()), server.bodies) == (2, True, [])


def test_an_unpriced_model_is_refused_under_any_meter_with_a_cap_on_cost(server):
    with metering(Budget(max_cost=1)), metering(), pytest.raises(InputError, match="price of scripted"):
        redraft.connect("scripted", api_base=server.url)("Hello")
    assert not server.bodies


def test_a_judge_is_billed_at_its_own_price(server):
    task = write_task(JUDGE)
    with metering() as meter:
        redraft.evaluate(task, redraft.connect("scripted", api_base=server.url, price=PRICES), rounds=0, limit=2)
    assert {model for model, _ in server.billed} == set(PRICES)
    assert meter.paid.cost == pytest.approx(bill(server))


@pytest.mark.parametrize(
    "prices", [["1"], ["1,2,3"], ["-1,2"], ["nan,1"], ["big="], ["1,2", "3,4"], ["1,2", "scripted=3,4"]]
)
def test_a_malformed_or_repeated_price_is_refused(cli, server, prices):
    ended = cli("eval", "constrained", *server.flags, *(f"--price={price}" for price in prices))
    assert (ended.status, "price" in ended.err, server.bodies) == (2, True, [])


def test_a_variant_keeps_its_prices_outside_its_id(cli, server):
    task = write_task(f'{COVERAGE}\n[draft]\nmodel = "big"', count=12)
    cli("compile", task, *server.flags, "--price", "10,40", "--price", "big=30,150", *QUICK)
    variant = redraft.Variant.load("variant.json")
    assert (variant.prices, variant.id) == (PRICES, variant.but(prices={}).id)
    again = ["eval", "variant.json", "--api-base", server.url, "--no-cache", "--max-cost", 5, "--json"]
    server.billed.clear()
    assert cli(*again).json["usage"]["cost"] == pytest.approx(bill(server))
    assert cli(*again, "--price", "big=0,0", "--price", "scripted=0,0").json["usage"]["cost"] == 0
    assert "NAME=IN,OUT" in cli(*again, "--price", "1,2").err


@pytest.mark.parametrize("effort", ["low", "medium", "high"])
@pytest.mark.parametrize("limit", [None, 200])
def test_the_output_limit_on_the_wire_is_reserved(hosted, effort, limit):
    server = hosted(Rules(HAIKU, thinks=10**6))  # It uses all of any limit.
    lm = redraft.connect(dspy.LM(HAIKU, reasoning_effort=effort, max_tokens=limit))
    with metering(Budget(max_cost=0.2)) as meter, pytest.raises(BudgetSpentError):  # noqa: PT012
        for n in range(50):
            lm(f"Think about {n}.")
    assert 0.1 < sum(call.limit for call in server.calls) * 5e-6 <= meter.paid.cost <= 0.2


@pytest.mark.parametrize(
    ("model", "usage", "tier", "dollars"),
    [
        (HAIKU, CACHE_READ, None, 0.01),
        (HAIKU, CACHE_WRITE, None, 0.125),
        (GPT, {"input_tokens": 10**5, "input_tokens_details": {"cached_tokens": 10**5}}, None, 0.025),
        (GPT, {"input_tokens": 10**5}, "flex", 0.125),
        (GPT, {"input_tokens": 10**5}, "priority", 0.5),
        (GPT, {"input_tokens": 3 * 10**5}, None, 1.5),
    ],
)
def test_caching_and_tiers_are_billed_at_their_own_rates_and_replayed_alike(hosted, model, usage, tier, dollars):
    server = hosted(Rules(model, usage_fields=usage | {"output_tokens": 1}, reply_fields={"service_tier": tier}))
    for _ in range(2):
        with metering() as meter:
            redraft.connect(model)("Hello")
        assert meter.spent.cost == pytest.approx(dollars, rel=0.01)
    assert len(server.calls) == 1


def test_a_metrics_own_model_is_billed_with_its_cache_discount(hosted):
    hosted(Rules(HAIKU, usage_fields=CACHE_READ))
    with metering() as meter:
        dspy.LM(HAIKU, cache=False)("Hello")
    assert meter.paid.cost == pytest.approx(0.01, rel=0.01)


def test_a_cap_holds_when_the_account_selects_the_priority_tier(hosted):
    hosted(Rules(GPT, thinks=10**6, reply_fields={"service_tier": "priority"}))
    lm = redraft.connect(GPT)
    with metering(Budget(max_cost=0.1)) as meter, pytest.raises(BudgetSpentError):  # noqa: PT012
        for n in range(50):
            lm(f"Think about {n}.", max_tokens=2000)
    assert 0 < meter.paid.cost <= 0.1


def test_replies_that_an_outage_ended_are_billed(provider):
    replies = iter([Stopped("We saw", "error"), "We saw it."])
    server = provider("deepseek", lambda messages: next(replies))
    with metering() as meter:
        redraft.connect(server.lm(), price=(0, 1e5))("Hello")
    assert (meter.paid.calls, meter.paid.cost) == (1, pytest.approx(0.1 * (2 + 4)))


def test_a_cost_that_leaves_out_a_model_says_so(server, caplog):
    model = redraft.connect("scripted", api_base=server.url, price=(1, 2))
    unpriced = redraft.connect("big", api_base=server.url)
    redraft.evaluate(
        redraft.SelfRefine(concepts_task(), {"draft": model, "critique": unpriced, "refine": model}),
        data=[{"concepts": ["sea"]}],
    )
    assert "The cost leaves out big" in caplog.text
