"""Julia's stream: each fast method against the plain one, and the stream among threads, files and losses.

That the numbers are Julia's is checked in `parity/test_streams.py`.
"""

import math
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import autoencodertoolkit as AET
from autoencodertoolkit import Flux, Random, VAEs
from autoencodertoolkit._core.stream import sampling, shuffling, xoshiro, ziggurat
from autoencodertoolkit._core.stream.generator import Stream
from autoencodertoolkit._core.stream.words import Sequence
from autoencodertoolkit._cpu import stream as compiled
from tests.strategies import float64
from tests.support import assert_same, batch, differs, make_vae

seeds = st.integers(0, 2**70)
many = settings(max_examples=40)


def words_of(seed):
    return Sequence(xoshiro.seeded(seed))


@given(seed=seeds, lanes=st.sampled_from([1, 8]), steps=st.integers(1, 700))
def test_jumping_ahead_gives_the_words_of_stepping(seed, lanes, steps):
    start = words_of(seed).take(4 * lanes).reshape(lanes, 4)
    state, expected = start.T, []
    for _ in range(steps):
        state, word = xoshiro.step(state)
        expected += word.tolist()
    assert xoshiro.run(start, steps)[0][: steps * lanes].tolist() == expected
    assert np.array_equal(xoshiro.advanced(start, steps).T, state)


@given(seed=seeds)
def test_normals_made_ahead_are_those_made_one_by_one(seed):
    words = words_of(seed)
    values, last = ziggurat.in_sequence(words.peek(12_000), math.log)
    expected = [(ziggurat.settled(next(words), words, math.log), words.spent - 1) for _ in values]
    assert list(zip(values, last, strict=True)) == expected


def test_words_that_end_within_a_draw_give_only_the_draws_before():
    words = words_of(0).take(20_000)
    values, last = ziggurat.in_sequence(words, math.log)
    tails = last[np.abs(values) > 3.6542]
    assert len(tails) > 1
    for end in [*tails, *tails - 1, *last[1:][np.diff(last) > 1][:20]]:
        assert np.array_equal(ziggurat.in_sequence(words[:end], math.log)[0], values[last < end])


def test_normals_stay_in_step_between_other_draws():
    stream, words = Stream(1), words_of(1)
    for n in np.arange(1500) % 4:
        expected = [ziggurat.settled(next(words), words, math.log) for _ in range(n)]
        assert stream.normal((n,), float).tolist() == expected
        assert stream.uniform((), np.uint64) == next(words)


@many
@given(seed=seeds, n=st.integers(1, 2**63 - 1) | st.integers(1, 2**33))
@example(seed=0, n=3 * 2**61)
def test_many_integers_are_those_drawn_one_by_one(seed, n):
    stream, words = Stream(seed), words_of(seed)
    assert stream.integers((30,), n).tolist() == [sampling.below(words, n) for _ in range(30)]
    assert stream.uniform((), np.uint64) == next(words)


@pytest.mark.slow
@pytest.mark.parametrize("forwards", [True, False])
@given(seed=seeds, n=st.integers(2, 63))
def test_the_compiled_shuffle_is_the_plain_one(forwards, seed, n):
    runs, bits = shuffling._runs(n, forwards), words_of(seed).take(3 * n + 20) >> 12 & 63
    (order, taken), fast = shuffling._swapped(n, runs, bits), compiled.swapped(n, runs, bits[: 3 * n])
    assert sorted(order) == list(range(n))
    assert (fast[0].tolist(), fast[1]) == (order.tolist(), taken)
    assert compiled.swapped(n, runs, bits[: taken - 1]) is shuffling._swapped(n, runs, bits[: taken - 1]) is None


def long_draws(seed):
    stream = Stream(seed)
    return stream.normal((40_000, 2), np.float32), stream.permutation((3000,)), stream.position()


def test_the_numbers_are_the_same_without_jax(monkeypatch):
    jnp.zeros(1)
    assert compiled.is_available() == (jax.default_backend() == "cpu")
    expected = long_draws(3)
    monkeypatch.setattr(compiled, "is_available", lambda: False)
    assert_same(long_draws(3), expected)


@pytest.mark.slow
def test_drawing_leaves_jax_to_be_configured():
    script = "Random.randperm(5000); Random.randn(np.float32, 99999); jax.config.update('jax_num_cpu_devices', 2)"
    imports = "import jax, numpy as np; from autoencodertoolkit import Random; "
    subprocess.run([sys.executable, "-c", imports + script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (4, 4), (7, 9), (3, 2, 5, 11)])
def test_a_mask_made_in_a_program_is_the_hosts(shape):
    with Random.seeded(5):
        expected = Random.rand(np.float32, shape) > 0.5, Random.rand()
    with Random.seeded(5):
        assert_same((Flux.dropout(np.ones(shape), 0.5) > 0, Random.rand()), expected)


@float64()
def test_a_float64_model_has_float64_masks_and_float32_latent_noise():
    with Random.seeded(0):
        expected = Random.rand(5, 7) > 0.5, Random.randn(np.float32, 5, 7)
    zeros = np.zeros((5, 7))
    assert_same((Flux.dropout(zeros + 1, 0.5) > 0, VAEs.reparameterize(zeros, zeros)), expected)


@pytest.mark.slow
def test_dropout_follows_keys_under_transformations():
    layer, x, keys = Flux.Dropout(0.5, active=True), jnp.ones((9, 8)), jax.random.split(jax.random.key(0))
    expected = np.stack([layer(x, key=key) for key in keys])
    assert differs(*expected)
    assert_same(jax.vmap(lambda key: layer(x, key=key))(keys), expected)
    assert_same(jax.grad(lambda x: layer(x, key=keys[0]).sum())(x), expected[0])
    with jax.disable_jit():
        assert_same(layer(x, key=keys[0]), expected[0])


@pytest.mark.slow
@pytest.mark.parametrize("draw", [Random.rand, Random.randn])
def test_a_large_draw_needs_little_more_than_its_own_memory(draw):
    draw(np.float32, 300_000)
    tracemalloc.start()
    size = draw(np.float32, 2_000_000, 2).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size + 6e6


@given(seed=seeds, julia=st.sampled_from(["1.10", "1.12"]), spent=st.integers(0, 5000))
def test_a_position_holds_all_of_a_stream(seed, julia, spent):
    stream, other = Stream(seed, julia), Stream(0)
    stream.normal((spent,), np.float32)
    other.resume(stream.position())
    assert_same(*((s.normal((9,), np.float32), s.shuffle((9,))) for s in (stream, other)))


def test_threads_share_the_stream_without_losing_or_repeating_a_draw():
    with Random.seeded(0):
        expected = np.sort(Random.randn(np.float32, 4 * 200 * 50))
    with ThreadPoolExecutor(4) as pool:
        drawn = pool.map(lambda _: [Random.randn(np.float32, 50) for _ in range(200)], range(4))
    assert_same(np.sort(list(drawn), None), expected)


@pytest.mark.slow
def test_a_seeded_block_is_a_run_of_its_own_in_any_thread(tmp_path):
    def run(*stages, path=None):
        for epochs in stages:
            with Random.seeded(3):
                model = make_vae()
                AET.fit(model, batch(16), Flux.Adam(0.01), epochs=epochs, batchsize=8, checkpoint=path, progress=False)
        return model

    with ThreadPoolExecutor(2) as pool:
        resumed, unbroken = pool.submit(run, 1, 3, path=tmp_path / "run.jld2"), pool.submit(run, 3)
        meanwhile = Random.rand(3)
    assert_same(resumed.result(), unbroken.result())
    with Random.seeded(1):
        Random.seed_(0)
        expected = Random.rand(3), Random.rand(3)
    assert_same((meanwhile, Random.rand(3)), expected)


def drawing(*_):
    normal, uniform, order = Random.randn(2, 4), Random.rand(np.float32, 17), Random.randperm(5)
    chosen = Random.sample(range(9), 2, replace=False, ordered=True)[0] + Random.rand(range(3, 50))
    return normal[1, 2] + uniform[16] + order[0] + chosen + jax.random.uniform(Random.fresh_key())


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, AET.pure], ids=["plain", "pure"])
def test_a_loss_gets_the_draws_of_a_script_or_else_those_of_its_key(wrap):
    model, x = make_vae(), batch()
    opt = Flux.setup(Flux.Descent(0), model)

    def step(**options):
        return VAEs.train_(model, x, opt, loss_function=wrap(drawing), loss_return=True, **options)

    with Random.seeded(1):
        expected = [float(drawing()), float(drawing())]
    Random.seed_(1)
    keyed = [step(key=jax.random.key(n)) for n in (0, 0, 1)]
    assert keyed[0] == keyed[1] != keyed[2]
    assert [step(), step()] == pytest.approx(expected, rel=1e-6)


def test_a_seed_inside_a_loss_acts_in_its_turn():
    def loss(x):
        first = Random.rand()
        Random.seed_(7)
        return x * (first + 10 * Random.rand())

    first = Stream(0).uniform((), float)
    with Random.seeded(7):
        second, third = Random.rand(), Random.rand()
    found = [Flux.withgradient(AET.pure(loss), 1.0).val for _ in range(2)]
    assert found == pytest.approx([first + 10 * second, third + 10 * second])


def test_a_key_gives_jaxs_numbers_in_the_type_asked_for():
    drawn = Random.randn(3, key=(key := jax.random.key(0)))
    assert drawn.dtype == np.float64
    assert_same(drawn, jax.random.normal(key, (3,)))
    assert Random.rand(range(2**30), 50, key=key).max() > 2**29


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Random.seed_(-1), ValueError, "seed must be at least 0"),
        (lambda: Random.seed_(1, julia=1.12), ValueError, "julia must be one of"),
        (lambda: Random.randn(int, 2), TypeError, "the type must be float32 or float64, got int64"),
        (lambda: Random.rand(2.0), TypeError, "each size must be an integer"),
        (lambda: Random.rand(range(0)), ValueError, "at most the number of values, 0"),
        (lambda: Random.shuffle(5), TypeError, "values must be a range, a list or an array"),
        (lambda: Random.rand(range(2**40), key=jax.random.key(0)), ValueError, "values must number less"),
        (lambda: jax.jit(Random.seeded(0)(lambda: 0))(), RuntimeError, "Random.seeded"),
        (lambda: Flux.sparse_init(3, sparsity=0.5), ValueError, "two sizes"),
        (lambda: Flux.truncated_normal(3, lo=1, hi=0), ValueError, "lo less than hi"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
