"""A script that knows nothing of sweeps: a genetic algorithm that packs a knapsack."""

import argparse
import random

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--items", type=int, default=60)
parser.add_argument("--population", type=int, default=10)
parser.add_argument("--mutation", type=float, default=0.2)
parser.add_argument("--seed", type=int)
options = parser.parse_args()

items = [(1 + 37 * index % 29, 1 + 53 * index % 31) for index in range(options.items)]
capacity, generator = 5 * options.items, random.Random(options.seed)


def compute_profit(genome):
    packed = [item for item, is_packed in zip(items, genome, strict=True) if is_packed]
    excess = sum(weight for weight, _ in packed) - capacity
    return -excess if excess > 0 else sum(profit for _, profit in packed)


def create_child(parents):
    genes = map(generator.choice, zip(*generator.sample(parents, 2), strict=True))
    return [gene ^ (generator.random() < options.mutation) for gene in genes]


population = [[generator.random() < 0.2 for _ in items] for _ in range(options.population)]
for generation in range(600 // options.population):
    population += [create_child(population) for _ in range(options.population)]
    population = sorted(population, key=compute_profit, reverse=True)[: options.population]
    print(f"generation {generation}, best profit: {compute_profit(population[0])}")
