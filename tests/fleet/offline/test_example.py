"""The example on three continents, and the page that walks through it."""

from tests.cli.command import answer
from tests.support.tutorials import ROOT, run_tutorial

EXAMPLE = ROOT / "examples" / "fleet"


def test_the_manual_shows_what_is_printed():
    run_tutorial(ROOT / "docs/reference/fleet.md")


def test_the_example_meets_its_slos_and_keeps_the_records_at_home():
    members = [f"--cluster={path.stem}={path}" for path in EXAMPLE.glob("members/*.yaml")]

    plan = answer("fleet", "plan", *members, "-f", EXAMPLE, "--latency", EXAMPLE / "latency.csv", "--check")

    storefront, customers = plan["workloads"]
    assert storefront["clusters"] == {"dublin": 6, "singapore": 2, "virginia": 4}
    assert (storefront["hourly_cost"], storefront["worst_latency_ms"], storefront["survivors"]) == (0.492, 25, 6)
    assert storefront["routing"]["ap-southeast-1"] == {"singapore": 1}
    # Dublin is cheaper and has the twelve cores, but on no node four of them.
    assert customers["clusters"] == {"frankfurt": 3}
    assert "Insufficient cpu" in customers["passed_over"]["dublin"]


def test_a_loss_that_breaks_the_latency_slo_leaves_the_survival_slo_in_force():
    members = [f"--cluster={path.stem}={path}" for path in EXAMPLE.glob("members/*.yaml")]

    plan = answer("fleet", "plan", *members, "-f", EXAMPLE, "--latency", EXAMPLE / "latency.csv", "--lose", "singapore")

    storefront = plan["workloads"][0]
    assert (storefront["clusters"], storefront["survivors"]) == ({"dublin": 6, "virginia": 6}, 6)
    assert "slo.latencyMs (60 ms) cannot be met" in storefront["message"]
