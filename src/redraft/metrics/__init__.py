"""The built-in checks and metrics. Each is a plain function of (row, output, **options)."""

from collections.abc import Callable

from redraft.core.score import Score
from redraft.metrics.answers import exact_match, numeric_match
from redraft.metrics.coverage import concept_coverage
from redraft.metrics.form import forbidden_words, max_words, min_words, regex, required_words

CHECKS: dict[str, Callable[..., Score]] = {
    check.__name__: check for check in (concept_coverage, forbidden_words, max_words, min_words, regex, required_words)
}
# These read the label, so they can be a task's metric and never one of its checks.
LABEL_METRICS: dict[str, Callable[..., Score]] = {metric.__name__: metric for metric in (exact_match, numeric_match)}
