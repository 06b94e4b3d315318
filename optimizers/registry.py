"""The optimizers by the names that `--optimizer` takes."""

from redraft.optimizers.critique import CritiqueOptimizer
from redraft.optimizers.optimizer import Optimizer
from redraft.optimizers.peers import Bootstrap, Gepa, Mipro, RandomSearch, Simba

OPTIMIZERS: dict[str, type[Optimizer]] = {
    optimizer.name: optimizer for optimizer in (CritiqueOptimizer, Bootstrap, RandomSearch, Mipro, Simba, Gepa)
}
