"""The ensemble paper's Wasserstein GAN with a gradient penalty. One generator, told the class, serves all rare ones."""

from typing import Any

import numpy as np

from ml.balancing.gan_data import BATCH, RareRows
from ml.runtime.progress import Progress

NOISE = 10
GENERATOR_UNITS = (64, 128, 128)
CRITIC_UNITS = 64
CRITIC_STEPS = 5
PENALTY = 10.0
STEPS = 1500
REPORT_EVERY = 50


def generate(classes: list[np.ndarray], counts: list[int], seed: int, progress: Progress) -> list[np.ndarray]:
    from ml.detectors import keras_training  # isort: skip
    import tensorflow as tf
    from keras import optimizers

    keras_training.set_seed(seed)
    rows = RareRows(classes, seed)
    generator, critic = (build(rows.points.shape[1], len(classes)) for build in (_generator, _critic))
    generator_optimizer, critic_optimizer = (optimizers.Adam(1e-3, beta_1=0.5, beta_2=0.9) for _ in range(2))
    generator_optimizer.build(generator.trainable_weights)
    critic_optimizer.build(critic.trainable_weights)

    @tf.function(autograph=False)
    def critic_step(real: Any, conditions: Any, noise: Any, mixes: Any) -> Any:
        generated = generator([noise, conditions], training=True)
        between = real + mixes * (generated - real)
        (slope,) = keras_training.gradients(critic([between, conditions]), [between])
        slopes = tf.sqrt(tf.reduce_sum(tf.square(slope), axis=1) + 1e-12)
        on_real, on_generated = tf.split(critic([tf.concat([real, generated], 0), tf.tile(conditions, (2, 1))]), 2)
        distance = tf.reduce_mean(on_real - on_generated)
        loss = PENALTY * tf.reduce_mean(tf.square(slopes - 1)) - distance
        critic_optimizer.apply(keras_training.gradients(loss, critic.trainable_weights))
        return distance

    @tf.function(autograph=False)
    def generator_step(conditions: Any, noise: Any) -> None:
        loss = -tf.reduce_mean(critic([generator([noise, conditions], training=True), conditions]))
        generator_optimizer.apply(keras_training.gradients(loss, generator.trainable_weights))

    def step() -> float:
        real, conditions = rows.batches(CRITIC_STEPS)
        noise = rows.random.standard_normal((CRITIC_STEPS + 1, BATCH, NOISE), dtype=np.float32)
        mixes = rows.random.random((CRITIC_STEPS, BATCH, 1), dtype=np.float32)
        distances = [critic_step(*batch) for batch in zip(real, conditions, noise[1:], mixes, strict=True)]
        generator_step(conditions[0], noise[0])
        return float(distances[-1])

    for done in range(REPORT_EVERY, STEPS + 1, REPORT_EVERY):
        progress.epoch("WGAN-GP", {"loss": float(np.mean([step() for _ in range(REPORT_EVERY)]))})
        progress.advance(done / STEPS)
    return rows.draw(counts, NOISE, generator)


def _generator(width: int, classes: int) -> Any:
    from keras import Input, Model, layers

    given = [Input((NOISE,)), Input((classes,))]
    signal = layers.Concatenate()(given)
    for units in GENERATOR_UNITS:
        signal = layers.LeakyReLU(0.2)(
            layers.BatchNormalization(momentum=0.9)(layers.Dense(units, use_bias=False)(signal))
        )
    return Model(given, (layers.Dense(width, "tanh")(signal) + 1) / 2)


def _critic(width: int, classes: int) -> Any:
    """Attention over the features, then three dense layers with layer norm, joined by skip connections."""
    from keras import Input, Model, layers

    def block(signal: Any) -> Any:
        return layers.LeakyReLU(0.2)(layers.LayerNormalization()(layers.Dense(CRITIC_UNITS)(signal)))

    point, condition = given = [Input((width,)), Input((classes,))]
    attention = layers.Dense(width, "sigmoid")(layers.Concatenate()(given))
    signal = block(layers.Concatenate()([point * attention, condition]))
    for _ in range(2):
        signal = signal + block(signal)
    return Model(given, layers.Dense(1, use_bias=False)(signal))
