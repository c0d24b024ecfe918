"""The API for user-defined rules, trainers and problems."""

from lrtrain.core.rules import Weight
from lrtrain.plugin.counted_network import Network, Stop
from lrtrain.plugin.decorators import problem, rule, trainer
from lrtrain.plugin.signatures import parameter

__all__ = ["Network", "Stop", "Weight", "parameter", "problem", "rule", "trainer"]
