"""A JAX training loop that reports a learning curve and saves its model. It imports no sweeps."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

images, labels = load_digits(return_X_y=True)
x_train, x_valid = np.split(images / 16, [1400])
y_train, y_valid = np.split(labels, [1400])


def predict(weights, x):
    return jax.nn.relu(x @ weights[0]) @ weights[1]


def compute_loss(weights):
    logits = predict(weights, x_train)
    return optax.softmax_cross_entropy_with_integer_labels(logits, y_train).mean()


def train(seed, report, output_directory, optimizer="adam", lr=0.001, momentum=0.0, epochs=30):
    first, second = jax.random.split(jax.random.key(seed))
    weights = [jax.random.normal(first, (64, 32)) / 8, jax.random.normal(second, (32, 10)) / 6]
    rule = optax.adam(lr) if optimizer == "adam" else optax.sgd(lr, momentum)
    state = rule.init(weights)

    @jax.jit
    def update(weights, state):
        loss, gradient = jax.value_and_grad(compute_loss)(weights)
        step, state = rule.update(gradient, state)
        return optax.apply_updates(weights, step), state, loss

    for epoch in range(epochs):
        weights, state, loss = update(weights, state)
        report(epoch, loss=loss, val_acc=jnp.mean(predict(weights, x_valid).argmax(1) == y_valid))
    np.savez(output_directory / "model.npz", *weights)
