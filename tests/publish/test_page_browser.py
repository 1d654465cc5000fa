"""The results page in headless Chromium. Every test also fails on a console error or a request."""

import json
import shlex
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from nvfp4_rl import load_results
from nvfp4_rl.cli.main import main
from nvfp4_rl.probe.result import PUBLISHED_PROBES
from nvfp4_rl.publish.page.build import write_page
from nvfp4_rl.runs.files import write_stored
from nvfp4_rl.simulator.fitting import fit_results
from nvfp4_rl.simulator.knobs import ASYNCHRONIES, Asynchrony, Quantization, Workload
from nvfp4_rl.simulator.throughput import Arithmetic, Durations, schedule, speeds
from tests.analysis.synthetic import Arm, write_experiment
from tests.simulator.made_up import write_study

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

HOSTILE = "</script><script>alert(1)</script><img src=x>"
BOLD, THIN = 1.8, 0.7
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET)]
        yield driver.chromium.launch(executable_path=path, args=flags)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("results"), name="staleness")
    arms = [Arm("bf16"), Arm("<script>", reward=-0.2, fates={1: 5}), Arm("other", label=HOSTILE)]
    arms.append(Arm("=fallen", reward=-0.5))
    claim = {"says": HOSTILE, "metric": "eval_bf16", "arm": "other", "is": "lower", "than": "bf16"}
    write_experiment(folder, arms, name="first", claims=[claim], question=HOSTILE, scale=HOSTILE)
    write_experiment(folder, [Arm("broken", fates=dict.fromkeys(range(3), "failed"))], name="nothing")
    write_experiment(
        folder, [Arm("log", rows=lambda seed: [{"step": 7, "entropy": 0.5}])], name="one-line", seeds=1
    )
    fit = fit_results(folder, {"laptop": PUBLISHED_PROBES / "laptop.json"})
    fit = fit.model_copy(update={"dynamics": fit.dynamics.model_copy(update={"setting": HOSTILE})})
    write_stored(folder / "simulator.json", fit)
    write_page(folder, fit, folder)
    return folder


@pytest.fixture
def page(browser, results):
    page, problems, address = browser.new_page(), [], (results / "index.html").as_uri()
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda request: request.url.startswith((address, "blob:")) or problems.append(request.url)
    )
    page.goto(address)
    settle(page)
    yield page
    assert "NaN" not in page.inner_html("main") and "undefined" not in page.inner_text("main")
    page.close()
    assert not problems


def settle(page):
    page.wait_for_selector("body[aria-busy=false]", state="attached")


def lines(page, chart):
    """The width, opacity and dashes of each line that a chart strokes."""
    settle(page)
    read = "chart => chart.plot.series.slice(1).filter(s => s.width).map(s => [s.width, s.alpha, s.dash ?? null])"
    return page.locator(chart).evaluate(read)


def widths(page, metric="reward"):
    return Counter(width for width, *_ in lines(page, f"[data-metric={metric}] .chart"))


def shown(page):
    texts = page.locator("#numbers b").all_text_contents()
    return [None if text == "unknown" else float(text.strip("≥ %").replace(",", "")) for text in texts]


def test_every_knob_shows_what_the_command_prints(page, results, capsys, monkeypatch):
    monkeypatch.chdir(results)
    commands = set()
    knobs = page.locator("#knobs input")
    # From the last, so that the fixes are moved while the precision still offers them.
    for knob in reversed(knobs.all()):
        knob.dispatch_event("click")
        command = page.text_content("#command")
        if command in commands:
            continue
        commands.add(command)
        assert main([*shlex.split(command)[1:], "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        chosen, fastest = printed["chosen"], printed["fastest_stable"]["tokens_per_second"]
        speed, trainer, lag, mismatch, margin, chance = shown(page)
        assert chance == (chosen["collapse_chance"] and round(100 * chosen["collapse_chance"]))
        expected = chosen["tokens_per_second"], sum(chosen["lags"]) / len(chosen["lags"]), chosen["mismatch"]
        assert (speed, lag, mismatch) == pytest.approx(expected, rel=0.005), command
        assert (trainer, margin) == (
            round(100 * chosen["trainer_utilisation"]),
            round(100 * chosen["margin"]),
        )
        assert page.text_content("#margin .pill") == chosen["state"]
        assert f"{float(f'{fastest:.3g}'):,.0f} tokens" in page.text_content("#fastest")
    for option in ("--gpu h100", "--quads", "--gaps laptop", "--sync-every 4", "--horizon 2048", "off "):
        assert 0 < sum(option in command for command in commands) < len(commands), option


def test_it_works_by_keyboard(page):
    before = shown(page)
    page.focus("[name=off_policy]:checked")
    page.keyboard.press("ArrowLeft")
    assert shown(page)[2] == 1 and shown(page)[0] < before[0]
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.name") == "sync_every"
    page.press("#use-fastest", "Enter")
    assert page.text_content("#throughput b") in page.text_content("#fastest")
    for key in ("Home", "Enter"):
        page.press("#frontier .u-over", key)
    assert "--precision bf16 --off-policy 0" in page.text_content("#command")
    page.press("#timeline .u-over", "Home")
    assert "batch 1, simulated" in page.text_content("#timeline .tip")
    page.press("#block", "ArrowRight")
    assert page.text_content("#block-name") == "2 of 24"


def test_curves_give_their_values_and_arms_and_seeds_toggle(page, results):
    reward = page.locator("[data-metric=reward]")
    reward.locator(".u-over").hover()
    step = int(reward.locator(".tip b").text_content().split()[1])
    rewards = load_results(results, ["first"]).query(f"arm == 'bf16' and step == {step}").reward
    seeds = ", ".join(f"{each:.3g}" for each in rewards)
    assert reward.locator(".tip div").first.text_content() == f"bf16{rewards.mean():.3g} ({seeds})"
    assert widths(page) == {BOLD: 4, THIN: 12}
    page.get_by_label("1 of 3 diverged").focus()
    assert (
        sum(width == BOLD and alpha < 1 for width, alpha, _ in lines(page, "[data-metric=reward] .chart"))
        == 3
    )
    page.get_by_label("1 of 3 diverged").uncheck()
    assert widths(page) == {BOLD: 3, THIN: 9}
    page.uncheck("#seeds")
    assert widths(page) == {BOLD: 3, THIN: 3} and "3 of 3 collapsed" in page.inner_text("#arms")
    for button, bold in (("None", 0), ("Only bf16", 1), ("All", 4)):
        page.get_by_role("button", name=button, exact=True).click()
        assert widths(page)[BOLD] == bold
    for name in ("nothing", "one-line"):
        page.select_option("#experiment", name)
    page.select_option("#metric", "entropy")
    settle(page)
    page.press("[data-metric=entropy] .u-over", "Home")
    assert page.text_content("[data-metric=entropy] .tip") == "step 7log0.5"
    page.select_option("#experiment", "staleness")
    page.click("#configuration summary")
    page.select_option("#run", label="bf16 16 off, seed 0")
    assert "sync_every16" in page.locator("#config .differs").all_text_contents()


def test_a_verdict_leads_to_its_curve_which_a_link_shares_and_back_leaves(page):
    page.get_by_role("link", name=HOSTILE).click()
    assert widths(page, "eval_bf16")[BOLD] == 2 and HOSTILE in page.inner_text("#claim")
    assert page.locator("#panels figure").first.get_attribute("data-metric") == "eval_bf16"
    assert page.locator("#curves").evaluate("section => section.getBoundingClientRect().top") < 100
    page.check("[name=gpu][value=h100]")
    before = shown(page)
    page.reload()
    assert widths(page, "eval_bf16")[BOLD] == 2 and shown(page) == before
    page.go_back()
    page.wait_for_selector("[name=gpu][value=b200]:checked")
    page.go_back()
    page.wait_for_selector("[data-metric=eval_bf16]", state="detached")
    assert widths(page)[BOLD] == 4 and shown(page) != before
    page.go_forward()
    page.wait_for_selector("[data-metric=eval_bf16]")


def test_a_download_holds_the_tables_numbers_and_no_formula(page, results):
    with page.expect_download() as download:
        page.click("[data-metric=reward] button")
    saved = pd.read_csv(download.value.path())
    table = load_results(results, ["first"]).dropna(subset="reward").replace({"=fallen": "'=fallen"})
    assert saved.to_numpy().tolist() == [
        [row.arm, row.seed, row.step, float(f"{row.reward:.3g}")] for row in table.itertuples()
    ]


def test_the_timeline_is_the_schedule_that_gives_the_throughput(page):
    for knob, value in (("precision", "bf16"), ("off_policy", 7), ("sync_every", 4)):
        page.check(f"[name={knob}][value='{value}']")
    speed = speeds([(Workload(), Arithmetic.of(Quantization()))])[0][ASYNCHRONIES.index(Asynchrony(7, 4))]
    starts = schedule(speed.plan, Durations(*np.array([[speed.sample], [speed.train], [speed.sync]])), 12)
    page.press("#timeline .u-over", "End")
    read = page.locator("#timeline .tip div span + span").all_text_contents()
    assert [float(text.split()[0]) for text in read[:2]] == pytest.approx(np.ravel(starts)[11::12], rel=0.005)


def test_beyond_a_bound_no_reward_curve_is_made_up(page):
    page.check("[name=off_policy][value='31']")
    page.check("[name=sync_every][value='32']")
    assert page.text_content("#margin .pill") == "unknown" and "lower bound" in page.text_content(
        "#threshold"
    )
    assert [dash for *_, dash in lines(page, "#reward")] == [None]
    page.check("[name=importance_sampling][value=off]")
    assert page.text_content("#margin .pill") == "unstable" and "lower bound" not in page.text_content(
        "#threshold"
    )
    page.press("#reward .u-over", "End")
    assert float(page.locator("#reward .tip div span").nth(1).text_content()) < 0.6


def test_names_stay_text(page):
    assert "<script>" in page.inner_text("#arms") and page.locator("script").count() == 2
    for part in ("header", "#claims", "#question", "#arms", "#fit"):
        assert HOSTILE in page.inner_text(part), part


def test_only_what_is_simulated_is_dashed_and_a_phone_needs_no_sideways_scroll(page):
    assert {str(dash) for *_, dash in lines(page, "[data-metric=reward] .chart")} == {"None"}
    assert [dash for *_, dash in lines(page, "#reward") + lines(page, "#frontier")] == [[6, 4], None, [6, 4]]
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_selector("#glance")
    page.wait_for_function("() => document.querySelector('#reward').plot.width < 360")
    settle(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
