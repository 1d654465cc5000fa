"""The results page, as far as it can be checked without a browser."""

import base64
import json
import re
import zlib

import numpy as np
import pytest

from nvfp4_rl import load_results
from nvfp4_rl.analysis.experiment import select
from nvfp4_rl.publish.page.build import page_html
from nvfp4_rl.publish.page.measured import Measured, packed
from nvfp4_rl.publish.page.simulated import normal_blocks, rounding_data
from nvfp4_rl.runs.index import read_index
from nvfp4_rl.runs.record import RunFolder
from nvfp4_rl.simulator.fitted import published_fit, read_fit
from nvfp4_rl.spec.locations import PUBLISHED
from tests.analysis.synthetic import Arm, write_experiment

LIMIT = 12e6


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def unpacked(text):
    low, high, powers = np.frombuffer(zlib.decompress(base64.b64decode(text)), "u1").reshape(3, -1)
    digits = (low + 256 * high.astype("u2")).view("i2")
    return np.where(digits == 1000, np.nan, digits * 10.0 ** powers.view("i1"))


@pytest.mark.parametrize("scale", ["gpu", "study"])
def test_the_published_page_is_small_and_is_what_the_records_give(scale):
    def inflated(page):
        """Two builds of zlib may deflate the same bytes differently."""
        return re.sub(r'"(eF[\w+/]+=*)"', lambda found: str(zlib.crc32(unpacked(found[1]).tobytes())), page)

    page = page_html(PUBLISHED / scale, read_fit(PUBLISHED / scale / "simulator.json"), "../paper.pdf")
    same = inflated(page) == inflated((PUBLISHED / scale / "index.html").read_text(encoding="utf-8"))
    assert same and len(page) < LIMIT


def test_long_runs_keep_every_step_of_every_seed(tmp_path):
    def norms(seed):
        return np.where(np.arange(3000) == 1234, 77, np.random.default_rng(seed).uniform(0.1, 0.9, 3000))

    def rows(seed):
        return [{"step": step, "grad_norm": norm} for step, norm in enumerate(norms(seed).tolist(), 1)]

    write_experiment(tmp_path, [Arm("long", rows=rows, steps=3000)], seeds=7)
    measured = data_of(page_html(tmp_path, read_fit(published_fit())))["measured"]
    steps, values, seeds = measured["experiments"][0]["arms"][0]["curves"]["grad_norm"]
    assert (measured["pool"][steps], seeds) == (list(range(1, 3001)), list(range(7)))
    mean, _, *runs = unpacked(measured["pool"][values]).reshape(9, -1)
    np.testing.assert_allclose(runs, list(map(norms, seeds)), atol=5e-4)
    assert mean[1234] == pytest.approx(77)


def test_packing_keeps_three_digits_of_any_size_and_sign():
    values = np.random.default_rng(0).standard_normal(500) * 10.0 ** np.arange(-50, 50, 0.2)
    values = np.r_[values, 0, np.nan, 0.9996, -999.7, 1000]
    np.testing.assert_allclose(unpacked(packed(values)), [float(f"{x:.3g}") for x in values], rtol=1e-12)


def test_the_recipe_to_use_is_the_smallest_that_keeps_the_score_of_bf16(tmp_path):
    def rows(bits, loss):
        return lambda seed: [
            {"step": 1, "bits_per_weight": bits, "eval_rollout": 0.8 - loss * (1 + seed / 10)}
        ]

    made = {"bf16": (16, 0), "tiny": (4, 0.1), "small": (5, 0.01), "beaten": (6, 0.015), "sgd": (3, 0.001)}
    made |= {"tied": (5, 0.0105), "worse": (5, 0.05)}
    write_experiment(tmp_path, [Arm(name, rows=rows(*each), steps=1) for name, each in made.items()])
    for arm in read_index(tmp_path)[0].arms:
        config = {"model": "m", "settings": {"sgd": arm.name == "sgd"}}
        config["quantized"] = [{"layers": {}}] * (arm.name != "bf16")
        for folder in (RunFolder.of(tmp_path, digest) for digest in arm.runs.values()):
            folder.write_record(folder.record().model_copy(update={"config": config}))
    advice = Measured(tmp_path, [select(load_results(tmp_path), "trial")]).advice()
    assert ([each.label for each in advice["frontier"]], advice["best"].label) == (["tiny", "small"], "small")
    assert advice["best"].lead.mean == pytest.approx(-0.011)
    assert [each.label for each in advice["tied"]] == ["tied"]


def test_the_blocks_round_as_the_reference_quantizer_rounds_them():
    import torch

    from nvfp4_rl import NVFP4, quantize

    blocks = rounding_data()
    for values, block in zip(normal_blocks(), blocks, strict=True):
        x = torch.tensor(values[None], dtype=torch.float32)
        picked = block["four" if block["picks"] == 4 else "six"]
        for fmt, shown in ((NVFP4(), block["six"]), (NVFP4(four_over_six="mse"), picked)):
            stored = quantize(x, fmt, backend="reference").dequantize()[0].tolist()
            assert shown["rounded"] == pytest.approx(stored, abs=1e-3)
    assert {block["picks"] for block in blocks} == {4, 6}
