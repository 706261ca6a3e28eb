"""Choosing by chance, which every other strategy has to beat."""

from cereals_common.strategies.base import Strategy
from cereals_common.strategies.schedule import WholeImages

RANDOM_REGIONS = Strategy()
RANDOM_IMAGES = Strategy(schedule=WholeImages())
