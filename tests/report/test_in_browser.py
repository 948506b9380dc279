"""The page in headless Chromium. With REPORT_SCREENSHOTS=DIR, it leaves pictures to look at."""

import json
import os
import shutil
from pathlib import Path

import pytest

from mlperf_submit.suites.endpoints.bundle import write_bundle
from tests.support import bundles
from tests.support.pages import report, write_rows, write_trials
from tests.support.project import Project
from tests.support.trees import TreeMaker

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

MARKUP = """<img src=x onerror=alert(1)>"'</title></pre><script>alert(1)</script>{{7*7}}&amp;"""
_LOWEST_CONTRAST = """() => {
  const light = colour => {
    const linear = v => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4;
    const [r, g, b] = colour.match(/[\\d.]+/g).map(linear);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = e => {
    const colour = e ? getComputedStyle(e).backgroundColor : "rgb(255, 255, 255)";
    return colour == "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
  };
  const hasText = e => [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim());
  return Math.min(...[...document.body.querySelectorAll("*")].filter(hasText).map(e => {
    const ink = getComputedStyle(e)[e.tagName == "text" ? "fill" : "color"];
    const ratio = light(ink) / light(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""
_LABELS_THAT_COLLIDE = """() => [...document.querySelectorAll("svg.plot")].flatMap(plot => {
  const labels = [...plot.querySelectorAll("text")].filter(label => label.textContent);
  const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1
    && a.top < b.bottom - 1 && b.top < a.bottom - 1;
  const boxes = labels.map(label => label.getBoundingClientRect());
  return labels.filter((_, n) => boxes.slice(n + 1).some(box => meet(boxes[n], box)))
    .map(label => label.textContent);
})"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """A passing tree, a failing one compared with it, and a campaign with every kind of plot."""
    folder = tmp_path_factory.mktemp("pages")
    maker = TreeMaker(folder / "tree")
    server = maker.add("llama3.1-8b")["Server"]
    report(maker.root, folder / "passing.html")
    shutil.copytree(maker.root, folder / "before")
    for field in ("accelerator_model_name", "framework", "submitter", MARKUP):
        maker.set(maker.system_json, field, MARKUP + "long" * 60)
    maker.set(server.measurements, "weight_data_types", MARKUP)
    maker.set(f"{server.performance}/mlperf_log_detail.txt", "result_validity", "INVALID")
    maker.write(f"{server.performance}/<img src=x>", "stray")
    report(maker.root, folder / "failing.html", "--against", folder / "before")

    project = Project(folder)
    project.only("Server")
    project.file["system"]["declared"] = {"cooling": MARKUP}
    assert json.loads(project.submit("--format=json").stdout)["tarball"]
    write_trials(project.store, "simulated-rehearsal", MARKUP)
    run = project.run_folder("Server", "performance")
    gpus = [(t, g, 99 - (t * g) % 13, 690 - (t * 7 + g) % 60) for t in range(600) for g in range(8)]
    write_rows(run / "gpus.csv", "time gpu busy_percent watts", gpus)
    (run / "metrics.csv").unlink()
    write_rows(
        run / "client.csv", "time tokens", [(t, t * 90_000 + t % 9 * 9000) for t in range(600)]
    )
    report(project.store, folder / "campaign.html")
    return folder


@pytest.fixture
def visit(browser, pages):
    def open_page(name, **settings):
        page = browser.new_page(offline=True, **settings)
        page.heard = []
        for event in ("request", "console", "dialog", "pageerror"):
            page.on(event, lambda what: page.heard.append(getattr(what, "url", what)))
        page.goto((pages / f"{name}.html").as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()


@pytest.mark.parametrize("name", ["passing", "failing", "campaign"])
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 1280), ("light", 360)])
def test_it_is_whole_and_readable_offline(visit, name, scheme, width):
    check_it_is_whole_and_readable(visit, name, scheme, width)


def test_so_is_an_endpoints_bundle(visit, pages, tmp_path, endpoints_checker):
    root = write_bundle(bundles.submission(tmp_path, bundles.LLAMA), tmp_path / "tree")
    report(root, pages / "bundle.html", "--against", root)
    for scheme, width in (("light", 1280), ("dark", 360)):
        check_it_is_whole_and_readable(visit, "bundle", scheme, width)


def check_it_is_whole_and_readable(visit, name, scheme, width):
    page = visit(name, color_scheme=scheme, viewport={"width": width, "height": 720})
    if folder := os.environ.get("REPORT_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}-{scheme}-{width}.png"), full_page=True)
    page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    assert page.heard == [page.url]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate(_LOWEST_CONTRAST) >= 4.5  # WCAG's level AA
    assert page.evaluate(_LABELS_THAT_COLLIDE) == []
    links = page.eval_on_selector_all("a", "all => all.map(one => one.getAttribute('href'))")
    assert [page.locator(link).count() for link in links] == [1] * len(links)


def test_the_verdict_is_on_the_first_screen_in_words_and_in_colour(visit):
    def verdict(name):
        heading = visit(name).locator("#verdict h2")
        assert heading.bounding_box()["y"] < 400
        red, green, _ = heading.evaluate(
            "e => getComputedStyle(e).color.match(/\\d+/g).map(Number)"
        )
        return heading.inner_text(), green > red

    assert verdict("passing") == ("Ready to package", True)
    assert verdict("failing") == ("Cannot be submitted", False)


@pytest.mark.parametrize("name", ["failing", "campaign"])
def test_users_text_stays_text(visit, name):
    page = visit(name)
    assert page.locator("script, img, [onerror]").count() == 0
    assert MARKUP in page.locator("#system").inner_text()


def test_every_plot_is_drawn_with_its_units(visit):
    plots = visit("campaign").get_by_role("img")
    assert [plot.get_attribute("aria-label").partition(".")[0] for plot in plots.all()] == [
        "Time to first token: ms by percentile",
        "Time per output token: ms by percentile",
        "Throughput: tokens/s by minutes into the run",
        "GPU use: % busy by minutes into the run",
        "GPU power: W for each GPU by minutes into the run",
        "Rate search (simulated rehearsal): tightest margin, % by target queries/s",
        "Tuning (simulated rehearsal): tokens/s by trial",
    ]
    assert all(plot.bounding_box()["width"] > 280 for plot in plots.all())


def test_print_is_light_and_shows_what_is_folded(visit):
    page = visit("campaign", color_scheme="dark")
    folded = page.locator("table.trials").first
    ink, is_seen = "e => getComputedStyle(e).color", "e => e.checkVisibility()"
    on_screen = folded.evaluate(ink), folded.evaluate(is_seen)
    page.emulate_media(media="print")
    assert (on_screen[1], folded.evaluate(is_seen)) == (False, True)
    assert folded.evaluate(ink) != on_screen[0]
    assert page.evaluate(_LOWEST_CONTRAST) >= 4.5
