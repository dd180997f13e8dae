"""Every kind of proof replays, and nothing that is false can be made to."""

import gzip
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from networks import above, engine_of, exact_minimum, random_layers

from keras_mnbab import Certificate, CertificateError, load_certificate
from keras_mnbab.backend import Budget, map_arrays
from keras_mnbab.bounds import hulls, solver
from keras_mnbab.certificates import file
from keras_mnbab.certificates.checker import check
from keras_mnbab.search import attack, input_search, leaves, steps

GAP = 1e-4
PROOFS = {
    "tree": (0, (8, 14, 12, 1), {}),
    "several rows": (2, (5, 6, 6, 2), {}),
    "rebounding": (1, (6, 8, 8, 1), {"box_cuts": False, "tighten": False, "cost_adjusted": True}),
    "boxes": (1, (2, 16, 12, 3), {}),
}


@cache
def proved(name):
    """An engine, and its certificate for a threshold just below the true minimum."""
    seed, sizes, options = PROOFS[name]
    layers, proof = random_layers(seed, sizes), []
    engine, query = engine_of(layers, **options), above(exact_minimum(layers) - GAP, sizes[0], sizes[-1])
    assert engine.decide(query, 120, proof=proof).status == "verified"
    return engine, Certificate("", (sizes[:1],), (query,), (tuple(proof),))


def checked(engine, certificate):
    return check(engine.networks, certificate, Budget())


def with_proof(certificate, proof):
    return replace(certificate, proofs=(tuple(proof),))


def made_false(certificate):
    (query,) = certificate.queries
    cases = tuple(case._replace(offsets=case.offsets - 2 * GAP) for case in query.cases)
    return replace(certificate, queries=(query._replace(cases=cases),))


def test_every_kind_of_step_is_saved_and_replays_with_no_search(monkeypatch, tmp_path):
    found, kinds = list(map(proved, PROOFS)), set()
    monkeypatch.setattr(input_search, "PATIENCE", -1)
    found.append(proved.__wrapped__("boxes"))
    for module, name in (solver, "ascend"), (solver, "device_for"), (leaves, "linprog"), (attack.Attack, "margins"):
        monkeypatch.setattr(module, name, None)
    monkeypatch.setattr(hulls, "_with_limits", None)
    for engine, certificate in found:
        certificate.save(tmp_path / "proof")
        loaded = load_certificate(tmp_path / "proof")
        assert loaded.is_about(certificate.queries) and checked(engine, loaded) == "verified"
        kinds |= set(map(type, loaded.proofs[0]))
    assert kinds == set(steps.Step.__args__)


def test_a_proof_from_the_compiled_path(compiled_path):
    assert checked(*proved.__wrapped__("several rows")) == "verified"


@pytest.mark.parametrize("name", PROOFS)
def test_a_moved_threshold_a_widened_box_and_a_changed_weight_are_rejected(name):
    engine, certificate = proved(name)
    (query,), (seed, sizes, _) = certificate.queries, PROOFS[name]
    *hidden, (kernel, bias) = random_layers(seed, sizes)
    wider = query._replace(lower=1.5 * query.lower, upper=1.5 * query.upper)
    assert engine.decide(wider, 120).status == "falsified"
    for wrong in (
        (engine, made_false(certificate)),
        (engine, replace(certificate, queries=(wider,))),
        (engine_of([*hidden, (kernel, bias - 2 * GAP)]), certificate),
    ):
        with pytest.raises(CertificateError, match="rejected"):
            checked(*wrong)


@pytest.mark.parametrize(("name", "kind"), [("tree", steps.Closing), ("boxes", steps.Narrowing)])
def test_a_dropped_leaf_is_rejected(name, kind):
    engine, certificate = proved(name)
    proof = list(certificate.proofs[0])
    last = max(i for i, step in enumerate(proof) if isinstance(step, kind))
    short = [map_arrays(lambda x: x[..., 1:], proof[last])] if len(proof[last][0]) > 1 else []
    with pytest.raises(CertificateError, match=r"do not cover|leave part of the region open"):
        checked(engine, with_proof(certificate, proof[:last] + short + proof[last + 1 :]))


def mutated(step, rng):
    def changed(x):
        x = np.array(x)
        if rng.random() < 0.75 or not x.size:
            return x
        if x.ndim and rng.random() < 0.15:
            return x[..., : rng.integers(x.shape[-1])]
        wild = [-1, 0, 1, 2, 100] if x.dtype.kind != "f" else [np.nan, np.inf, -np.inf, -1e30, -30, -1, 0, 5, 1e30]
        return np.where(rng.random(x.shape) < rng.choice([0.1, 1]), rng.choice(wild), x).astype(x.dtype)

    return map_arrays(changed, step)


@pytest.mark.parametrize("name", PROOFS)
def test_no_change_to_its_steps_proves_a_false_property(name):
    engine, certificate = proved(name)
    false, rng = made_false(certificate), np.random.default_rng(0)
    for _ in range(60):
        proof = list(certificate.proofs[0])
        i, j = rng.integers(len(proof), size=2)
        proof[i : i + 1] = [[mutated(proof[i], rng)], [], [proof[j], proof[i]]][rng.choice(3, p=[0.7, 0.15, 0.15])]
        with pytest.raises(CertificateError):
            checked(engine, with_proof(false, proof))


@pytest.mark.parametrize("name", ["several rows", "rebounding"])
@pytest.mark.parametrize("field", solver.Duals._fields)
@pytest.mark.parametrize("value", [-50.0, 50.0])
def test_duals_out_of_their_ranges_gain_nothing(name, field, value):
    engine, certificate = proved(name)

    def forged(step):
        if getattr(getattr(step, "evidence", None), field, None) is None:
            return step
        return step._replace(evidence=step.evidence._replace(**{field: 0.0 * getattr(step.evidence, field) + value}))

    with pytest.raises(CertificateError):
        checked(engine, with_proof(made_false(certificate), map(forged, certificate.proofs[0])))


def test_a_witness_must_be_in_the_box_of_the_model_s_dtype_and_fail():
    engine, query = engine_of([([[1]], [0])]), above(0, 1)

    def with_witness(x):
        return checked(engine, Certificate("", ((1,),), (query,), ((),), np.array(x, float)))

    assert with_witness([-0.5]) == with_witness([0]) == "falsified"
    for x in ([0.5], [-2], [-0.1], [np.nan], [-0.5, -0.5]):
        with pytest.raises(CertificateError):
            with_witness(x)


def test_the_reader_survives_any_damage(tmp_path):
    engine, certificate = proved("several rows")
    path, rng = tmp_path / "proof", np.random.default_rng(0)
    made_false(certificate).save(path)
    packed = path.read_bytes()
    first, header, data = gzip.decompress(packed).split(b"\n", 2)

    def damaged(blob):
        at = rng.integers(len(blob))
        return blob[:at] + [b"", rng.bytes(1) + blob[at + 1 :], blob[at + 1 :]][rng.integers(3)]

    def twisted(value):
        if isinstance(value, list) and value and rng.random() < 0.85:
            at = rng.integers(len(value))
            return [*value[:at], twisted(value[at]), *value[at + 1 :]]
        return [None, [], {}, "Root", "|O", "<f8", -1, 0, 3, 2**28, 10**30, 1.5, True, [["<f8"]]][rng.integers(14)]

    listed = json.loads(header)
    files = [damaged(packed) for _ in range(50)]
    headers = [damaged(header) for _ in range(100)] + [b"[" * 10**5]
    headers += [json.dumps(listed | {"records": twisted(listed["records"])}).encode() for _ in range(200)]
    files += [gzip.compress(b"\n".join([first, each, data]), 1) for each in headers]
    for content in files:
        path.write_bytes(content)
        with pytest.raises(CertificateError) as caught:
            checked(engine, load_certificate(path))
        assert "\n" not in str(caught.value)


def listing(records):
    return file.NAME + b"1\n" + json.dumps({"model": "", "shapes": [], "records": records}).encode() + b"\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "other kind of file"),
        (b"(declare-const X_0 Real)\n", "other kind of file"),
        (file.NAME + b"2\n{}\n", "format 2"),
        (file.NAME + b"1\n" + b" " * file.MAX_HEADER + b"\n", "past the limit"),
        (listing([["Witness", ["|O", 1]]]), "malformed"),
        (listing([["Witness", ["<f8", 1]]]), "cut short"),
        (listing([["Octahedra", ["<i8", 2**28, 2**28], *[None] * 8]]), "free memory"),
        (listing([["Root", ["<i8"]]]) + bytes(8), "out of order"),
        (listing([]) + b"more", "goes on"),
    ],
    ids=range(9),
)
def test_the_reader_names_the_cause(tmp_path, content, cause):
    (tmp_path / "proof").write_bytes(gzip.compress(content, 1))
    with pytest.raises(CertificateError, match=cause):
        load_certificate(tmp_path / "proof")


@pytest.mark.parametrize(
    ("stored", "name"),
    [("several_rows", "several rows"), ("rebounding", "rebounding"), ("boxes", "boxes"), ("handover", "boxes")],
)
def test_files_of_format_1_still_check(repository, stored, name):
    certificate = load_certificate(repository / f"tests/engine/format_1/{stored}.cert")
    assert checked(engine_of(random_layers(*PROOFS[name][:2])), certificate) == "verified"
