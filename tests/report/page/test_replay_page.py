from tests.support.gang_builders import racks

HOSTILE = "</title><script>alert(1)</script>"


def test_runs_are_plotted_side_by_side_and_names_stay_text(page_of, tmp_path):
    trace = tmp_path / "jobs.csv"
    trace.write_text(f"name,submit,duration,gpus,queue\na,0,100,16,x\nb,0,100,8,{HOSTILE}\n{HOSTILE},0,1,64,x")

    page = page_of("replay", racks({"a/r": 2}), "--trace", trace, "--preset", "default", "--preset", "pack")

    left, right = (each.bounding_box() for each in page.locator("#runs > section").all())
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
    readings = page.get_by_label("GPUs in use over time, under pack").locator("rect title").all_text_contents()
    assert (readings[0], readings[-1]) == ("0s: 16.0\nx: 16.0", f"3m19s: 8.0\n{HOSTILE}: 8.0")
    waiting = page.get_by_label("Jobs waiting over time, under pack").locator("rect title").all_text_contents()
    assert (waiting[0], waiting[-1]) == (f"0s: 1.0\n{HOSTILE}: 1.0", "3m19s: 0.0")
    assert page.locator(".failed dt").inner_text() == HOSTILE
    assert page.locator("script").count() == 0
