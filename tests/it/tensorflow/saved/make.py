"""Writes the SavedModels beside it, with TensorFlow 2.22."""

from pathlib import Path

import numpy as np
import tensorflow as tf

HERE, WEIGHTS = Path(__file__).parent, np.arange(12, dtype=np.float32).reshape(2, 6)


class Counter(tf.Module):
    def __init__(self):
        self.weights, self.total = tf.Variable(WEIGHTS, name="weights"), tf.Variable(10.0, name="total")

    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def project(self, x):
        return {"x": x @ self.weights}

    @tf.function(input_signature=[tf.TensorSpec([])])
    def count(self, amount):
        return {"sum": self.total.assign_add(amount)}


counter, slices = Counter(), tf.train.experimental.MaxShardSizePolicy(32)
options = tf.saved_model.SaveOptions(experimental_sharding_callback=slices)
tf.saved_model.save(counter, HERE / "two", {"project": counter.project, "count": counter.count}, options)
(HERE / "two/fingerprint.pb").unlink()

v1 = tf.compat.v1
with tf.Graph().as_default(), v1.Session() as session:
    x, halves = v1.placeholder(tf.float32, [None, 2]), v1.fixed_size_partitioner(2, axis=1)
    weights = v1.get_variable("w", initializer=tf.constant(WEIGHTS), partitioner=halves, use_resource=False)
    calls = v1.Variable(0.0, name="calls", use_resource=False)
    with tf.control_dependencies([v1.assign_add(calls, 1.0)]):
        y = x @ weights * calls
    session.run(v1.global_variables_initializer())
    builder, signature = (
        v1.saved_model.Builder(str(HERE / "one")),
        v1.saved_model.predict_signature_def({"x": x}, {"y": y}),
    )
    builder.add_meta_graph_and_variables(session, ["cpu", "serve"], {"predict": signature}, strip_default_attrs=True)
    builder.save()
