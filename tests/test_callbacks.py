"""VerificationCallback in real calls to `fit`, beside the callbacks that Keras ships."""

import csv

import keras
import numpy as np
import pytest
from keras import callbacks, layers

from keras_mnbab import UnsupportedModelError, VerificationCallback, Verifier

VERIFIED, ADVERSARIAL = "val_verified_accuracy", "val_adversarial_accuracy"
EPSILON = 0.2
X = np.random.default_rng(0).uniform(-1, 1, (24, 2)).astype("float32")
Y = (X[:, 0] > 0).astype(int)

in_both_orders = pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])


def compiled(*model_layers, **optimizer):
    model = keras.Sequential(model_layers)
    model.compile(keras.optimizers.SGD(**optimizer), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def network(**optimizer):
    keras.utils.set_random_seed(0)
    return compiled(keras.Input((2,)), layers.Dense(8, "relu"), layers.Dense(2), learning_rate=0.5, **optimizer)


def watching(**settings):
    return VerificationCallback(X, Y, **{"epsilon": EPSILON} | settings)


def fit(model, *watchers, epochs=4, verbose=0, **settings):
    return model.fit(X, Y, batch_size=8, epochs=epochs, verbose=verbose, callbacks=list(watchers), **settings).history


def true_accuracy(model):
    return Verifier(model).evaluate(X, Y, EPSILON).verified_accuracy


def robust_share(threshold):
    """The robust accuracy of the rule `x[0] > threshold`."""
    return np.mean(np.where(Y, X[:, 0] - threshold, threshold - X[:, 0]) > EPSILON)


def scripted(*thresholds, **optimizer):
    """A model that learns nothing, and a callback that makes it the rule `x[0] > threshold` for each epoch."""
    model = compiled(keras.Input((2,)), layers.Dense(2), learning_rate=0.0, **optimizer)
    kernel = np.array([[0.0, 1.0], [0.0, 0.0]])
    script = callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: model.set_weights([kernel, np.array([thresholds[epoch], 0.0])])
    )
    return model, script


def threshold_of(model):
    return model.get_weights()[1][0]


def test_history_and_reports_follow_each_epochs_weights():
    (model, script), verification = scripted(1, 0.5, 0), watching()
    history = fit(model, script, verification, epochs=3)
    expected = [robust_share(threshold) for threshold in (1, 0.5, 0)]
    assert len(set(expected)) == 3
    assert history[VERIFIED] == history[ADVERSARIAL] == expected
    assert [verification.reports[epoch].verified_accuracy for epoch in range(3)] == expected
    assert verification.final_report is verification.reports[2]


def test_a_spent_budget_widens_the_bracket_around_the_truth():
    model, script = scripted(0)
    history = fit(model, script, watching(budget=0), epochs=1)
    assert history[VERIFIED][0] < robust_share(0) <= history[ADVERSARIAL][0]


def test_a_dataset_stands_for_its_arrays():
    tf = pytest.importorskip("tensorflow")
    model, script = scripted(0.5, 0)
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(24).batch(5)
    history = fit(model, script, VerificationCallback(dataset, epsilon=EPSILON), epochs=2)
    assert history[VERIFIED] == [robust_share(0.5), robust_share(0)]


@pytest.mark.parametrize("verbose", [1, 2])
def test_the_progress_bar_shows_both_figures_and_nothing_else_is_printed(capsys, verbose):
    keras.config.enable_interactive_logging()
    model, script = scripted(0)
    fit(model, script, watching(), epochs=1, verbose=verbose)
    out, err = capsys.readouterr()
    assert f"{VERIFIED}: {robust_share(0):.4f} - {ADVERSARIAL}: {robust_share(0):.4f}" in out
    assert err == ""
    assert all("loss" in line or line == "Epoch 1/1" for line in out.splitlines() if line.strip())


@in_both_orders
def test_csv_logger(tmp_path, order):
    history = fit(network(), *[watching(), callbacks.CSVLogger(tmp_path / "log.csv")][::order], validation_data=(X, Y))
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    for name in (VERIFIED, ADVERSARIAL):
        assert [float(row[name]) for row in rows] == history[name]


@in_both_orders
def test_tensorboard(tmp_path, order):
    tf = pytest.importorskip("tensorflow")
    history = fit(network(), *[watching(), callbacks.TensorBoard(str(tmp_path), write_graph=False)][::order])
    records = tf.data.TFRecordDataset([str(path) for path in (tmp_path / "validation").iterdir()])
    values = [value for record in records for value in tf.compat.v1.Event.FromString(record.numpy()).summary.value]
    for name in (VERIFIED, ADVERSARIAL):
        written = [tf.make_ndarray(value.tensor) for value in values if value.tag == name.replace("val", "epoch", 1)]
        np.testing.assert_allclose(written, history[name], rtol=1e-6)


@in_both_orders
def test_model_checkpoint_keeps_the_most_verifiable_epoch(tmp_path, order):
    model, script = scripted(1, 0, 0.5, 1)
    best = callbacks.ModelCheckpoint(tmp_path / "best.keras", VERIFIED, mode="max", save_best_only=True)
    fit(model, script, *[watching(), best][::order])
    assert threshold_of(keras.saving.load_model(tmp_path / "best.keras")) == 0


@in_both_orders
def test_early_stopping_restores_the_best_epoch_and_the_final_report_follows(order):
    (model, script), verification = scripted(1, 0, 0.5, 1, 0, 0), watching()
    stop = callbacks.EarlyStopping(VERIFIED, mode="max", patience=2, restore_best_weights=True)
    history = fit(model, script, *[verification, stop][::order], epochs=6)
    assert (len(history[VERIFIED]), threshold_of(model)) == (4, 0)
    assert verification.final_report is verification.reports[1]


def test_skipped_epochs_log_nan_and_are_never_saved(tmp_path):
    (model, script), verification = scripted(1, 0, 0.5, 0, 0), watching(frequency=3)
    best = callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras", VERIFIED, mode="max", save_best_only=True)
    history = fit(model, script, best, verification, epochs=5)
    np.testing.assert_equal(history[VERIFIED], [robust_share(1), np.nan, robust_share(0.5), np.nan, robust_share(0)])
    assert list(verification.reports) == [0, 2, 4]
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["1", "3", "5"]


def test_a_late_monitor_starts_on_a_real_figure():
    model, script = scripted(1, 1, 0, 0.5)
    stop = callbacks.EarlyStopping(VERIFIED, mode="max", patience=9, start_from_epoch=1, restore_best_weights=True)
    fit(model, script, stop, watching(frequency=3))
    assert (stop.best, threshold_of(model)) == (robust_share(0), 0)


def test_resumed_training_adds_reports_and_a_new_run_replaces_them():
    model, verification = network(), watching(frequency=10)
    fit(model, verification, epochs=2)
    fit(model, verification, initial_epoch=2, epochs=5)
    assert list(verification.reports) == [0, 1, 2, 4]
    fit(model, verification, epochs=1)
    assert list(verification.reports) == [0]


def test_two_callbacks_need_two_names():
    history = fit(*scripted(0, 0), watching(), watching(epsilon=0.6, suffix="_wide"), epochs=2)
    assert history[f"{VERIFIED}_wide"][-1] < history[VERIFIED][-1]
    with pytest.raises(ValueError, match="suffix"):
        fit(network(), watching(), watching(epsilon=0.6))


def test_averaged_weights_are_verified_again_at_the_end():
    (model, script), verification = scripted(1, 0, use_ema=True), watching()
    history = fit(model, script, verification, epochs=2)
    assert verification.final_report.verified_accuracy == true_accuracy(model) < history[VERIFIED][-1]


def test_the_figure_is_for_the_weights_that_are_swapped_in_and_saved(tmp_path):
    model, script = scripted(1, 0, use_ema=True)
    swap, save = callbacks.SwapEMAWeights(swap_on_epoch=True), callbacks.ModelCheckpoint(tmp_path / "last.keras")
    history = fit(model, watching(), swap, save, script, epochs=2)
    assert history[VERIFIED][-1] == true_accuracy(keras.saving.load_model(tmp_path / "last.keras")) < robust_share(0)


def test_an_order_that_cannot_be_mended_warns(tmp_path):
    log, swap = callbacks.CSVLogger(tmp_path / "log.csv"), callbacks.SwapEMAWeights(swap_on_epoch=True)
    with pytest.warns(UserWarning, match="CSVLogger will not see"):
        fit(network(use_ema=True), log, swap, watching(), epochs=1)


def test_a_custom_loop_is_told_about_the_order():
    model, verification, logs = network(), watching(), {}
    verification.set_model(model)
    with pytest.warns(UserWarning, match="before any callback"):
        verification.on_train_begin()
    verification.on_epoch_end(0, logs)
    assert logs[VERIFIED] == true_accuracy(model)


@pytest.mark.parametrize("start", [[], [keras.Input((2,))]], ids=["unbuilt", "built"])
def test_an_unsupported_model_fails_before_the_first_step(start):
    model = compiled(*start, layers.Reshape((2, 1)), layers.SimpleRNN(2))
    with pytest.raises(UnsupportedModelError, match="SimpleRNN"):
        fit(model, watching())
    assert model.optimizer.iterations == 0


@pytest.mark.parametrize("setting", [{"clip": (0, 1)}, {"epsilon": -1}, {"budget": -1}, {"frequency": 0}])
def test_a_bad_setting_fails_before_the_first_step(setting):
    model = network()
    with pytest.raises(ValueError, match=f"`{next(iter(setting))}`"):
        fit(model, watching(**setting))
    assert model.optimizer.iterations == 0


def test_bad_data_fails_in_one_line_before_the_first_step():
    tf = pytest.importorskip("tensorflow")
    for x, y, words in [
        (np.nan * X, Y, "finite"),
        (X.astype(complex), Y, "array of numbers"),
        (X[:0], Y[:0], "empty"),
        (X, Y + 1, "from 0 to 1"),
        (X.tolist(), Y, "not built yet"),
        (tf.data.Dataset.from_tensor_slices((X, Y)), None, "batched dataset"),
    ]:
        model = compiled(layers.Dense(2))
        with pytest.raises(ValueError, match=rf"\A.*{words}.*\Z"):
            fit(model, VerificationCallback(x, y, epsilon=EPSILON))
        assert model.optimizer.iterations == 0


def test_training_that_diverges_is_named_and_keeps_the_earlier_reports():
    verification = watching()
    with pytest.raises(ValueError, match="training diverge"):
        fit(*scripted(0, np.nan), verification)
    assert list(verification.reports) == [0]


@pytest.mark.parametrize("start", [[], [keras.Input((2,))]], ids=["unbuilt", "built"])
def test_training_is_bit_identical(start):
    def trained(*watchers):
        keras.utils.set_random_seed(0)
        noisy = layers.GaussianNoise(0.1), layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dropout(0.3)
        model = compiled(*start, *noisy, layers.Dense(2), learning_rate=0.1, momentum=0.9)
        fit(model, *watchers, shuffle=True)
        return [variable.numpy().tobytes() for variable in (*model.variables, *model.optimizer.variables)]

    assert trained(watching()) == trained()


def test_nothing_is_traced_after_the_first_epoch():
    context = pytest.importorskip("tensorflow.python.eager.context")
    known = []
    note = callbacks.LambdaCallback(on_epoch_end=lambda *_: known.append(context.context().list_function_names()))
    fit(network(), watching(), note, epochs=6)
    assert all(set(later) <= set(known[0]) for later in known[1:])


def test_a_kept_verifier_follows_training():
    model = network()
    verifier = Verifier(model)
    before = verifier.evaluate(X, Y, EPSILON).verified_accuracy
    fit(model)
    assert before < verifier.evaluate(X, Y, EPSILON).verified_accuracy == true_accuracy(model)
