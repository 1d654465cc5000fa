from nvfp4_rl.probe.figures import probe_pages
from nvfp4_rl.probe.result import read_probe
from nvfp4_rl.spec.locations import PUBLISHED


def test_of_many_recipes_the_widest_gaps_are_followed_along_a_response():
    result = read_probe(PUBLISHED / "probes/smollm-recipes.json")
    (page,) = (page for page in probe_pages(result, None) if page.name == "position")
    shown = {entry.label for entry in page.legend}
    drawn, others = (
        [sum(r.drifted.gap) for r in result.recipes if (r.name in shown) == x] for x in (True, False)
    )
    assert len(drawn) == 6 and min(drawn) > max(others)
    assert "the 6 widest gaps of 16" in page.caption
