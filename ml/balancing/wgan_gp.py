"""The ensemble paper's Wasserstein GAN with a gradient penalty. One generator, told the class, serves all rare ones."""

from typing import Any

import numpy as np

from ml.balancing.adversarial import BATCH, RareRows
from ml.progress import Progress

NOISE = 10
GENERATOR_UNITS = (64, 128, 128)
CRITIC_UNITS = 64
CRITIC_STEPS = 5
PENALTY = 10.0
STEPS = 1500
REPORT_EVERY = 50


def generate(classes: list[np.ndarray], counts: list[int], seed: int, progress: Progress) -> list[np.ndarray]:
    from ml.detectors import fitting  # isort: skip
    import tensorflow as tf
    from keras import optimizers

    fitting.begin(seed)
    rows = RareRows(classes, seed)
    generator, critic = (build(rows.points.shape[1], len(classes)) for build in (_generator, _critic))
    teach_generator, teach_critic = (optimizers.Adam(1e-3, beta_1=0.5, beta_2=0.9) for _ in range(2))
    teach_generator.build(generator.trainable_weights)
    teach_critic.build(critic.trainable_weights)

    @tf.function(autograph=False)
    def criticise(real: Any, conditions: Any, noise: Any, mixes: Any) -> Any:
        made = generator([noise, conditions], training=True)
        between = real + mixes * (made - real)
        (slope,) = fitting.gradients(critic([between, conditions]), [between])
        slopes = tf.sqrt(tf.reduce_sum(tf.square(slope), axis=1) + 1e-12)
        on_real, on_made = tf.split(critic([tf.concat([real, made], 0), tf.tile(conditions, (2, 1))]), 2)
        distance = tf.reduce_mean(on_real - on_made)
        loss = PENALTY * tf.reduce_mean(tf.square(slopes - 1)) - distance
        teach_critic.apply(fitting.gradients(loss, critic.trainable_weights))
        return distance

    @tf.function(autograph=False)
    def improve(conditions: Any, noise: Any) -> None:
        loss = -tf.reduce_mean(critic([generator([noise, conditions], training=True), conditions]))
        teach_generator.apply(fitting.gradients(loss, generator.trainable_weights))

    def step() -> float:
        real, conditions = rows.batches(CRITIC_STEPS)
        noise = rows.random.standard_normal((CRITIC_STEPS + 1, BATCH, NOISE), dtype=np.float32)
        mixes = rows.random.random((CRITIC_STEPS, BATCH, 1), dtype=np.float32)
        distances = [criticise(*batch) for batch in zip(real, conditions, noise[1:], mixes, strict=True)]
        improve(conditions[0], noise[0])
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
