import pytest

from nvfp4_rl.report.looks import NEUTRAL, arm_looks, named_looks
from nvfp4_rl.runs.index import ArmIndex
from nvfp4_rl.spec.experiment import load_experiment
from nvfp4_rl.spec.locations import SHIPPED
from nvfp4_rl.spec.scale import load_scale


@pytest.mark.parametrize("count", range(1, 7))
def test_arms_differ_in_colour_and_in_line_style(count):
    looks = named_looks([*(f"arm {n}" for n in range(count)), "bf16"])
    assert looks["bf16"].colour == NEUTRAL
    for key in ("color", "linestyle"):
        assert len({look.line[key] for look in looks.values()}) == count + 1


def test_a_recipe_keeps_its_colour_in_any_company():
    companies = [["dequantized", *(f"arm {n + k}" for k in range(4))] for n in range(20)]
    assert len({named_looks(names[::-1])["dequantized"].colour for names in companies}) == 1


@pytest.mark.parametrize(
    ("name", "label"), [("nvfp4-rollout-only", "NVFP4 sampler alone"), ("nvfp4-baseline", "Symmetric W4A4")]
)
def test_a_recipe_has_one_colour_under_its_name_and_its_label(name, label):
    by_name, by_label = (named_looks(["FP8 sampler", "QUADS", each])[each] for each in (name, label))
    assert by_name.colour == by_label.colour


@pytest.mark.parametrize("axes", [lambda n: {}, lambda n: {"a": n}, lambda n: {"a": n // 3, "b": n % 3}])
def test_no_two_of_many_arms_look_alike(axes):
    looks = arm_looks([ArmIndex(name=f"arm{n}", label=f"arm{n}", axes=axes(n), runs={}) for n in range(15)])
    assert len({str(look.line) for look in looks.values()}) == 15


def test_the_five_ablations_draw_one_training_in_one_way_beside_bf16():
    looks_of = {}
    for name in ("backward", "optimizer", "four-over-six", "shared-experts", "mxfp8"):
        arms = load_experiment(SHIPPED / "experiments" / f"{name}.yaml", load_scale("laptop")).arms
        looks = arm_looks([ArmIndex(name=arm.name, label=arm.label, axes=arm.axes, runs={}) for arm in arms])
        assert len({look.colour for look in looks.values()}) == len(arms) and looks["bf16"].colour == NEUTRAL
        for arm in arms:
            looks_of.setdefault(repr((arm.recipe, arm.settings)), []).append(looks[arm.name])
    assert sorted(map(len, looks_of.values()))[-3:] == [2, 4, 5]
    assert all(len(set(looks)) == 1 for looks in looks_of.values())
