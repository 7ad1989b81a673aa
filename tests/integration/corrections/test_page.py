"""Each job of the page of `inspect`, in headless Chromium. Set CONCEPTLIGHT_SCREENS to a folder to keep its screens."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

import conceptlight
from conceptlight.corrections.rounds import read_rounds
from conceptlight.serving.model_folder import read_model
from tests.support.browser import chromium  # noqa: F401
from tests.support.correcting import (
    HOSTILE_CLASS,
    KINDS,
    TOKEN,
    fitted,
    images_of,
    in_split,
    options_of,
    serving,
    write_creatures,
)

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
expect.set_options(timeout=30_000)

DESKTOP, PHONE = 1200, 390
REFIT = 600_000  # Milliseconds, on however slow a machine.
NAME = "<b>red</b> wing"


class Tab:
    def __init__(self, page, file, title):
        self.page, self.file, self.title = page, file, title

    def go(self, title):
        self.page.locator("#tabs a", has_text=title).first.click()
        expect(self.page.locator("main h2")).to_have_text(title)

    def press(self, words, within=None):
        (within or self.page).get_by_role("button", name=words).first.click()

    def look(self, screen):
        """Its pictures have loaded, it fits the window, and no name has become markup."""
        seen = "[...document.images].filter((each) => each.getBoundingClientRect().top < innerHeight)"
        self.page.wait_for_function(f"() => {seen}.every((each) => each.naturalWidth)")
        assert self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]
        assert (self.page.locator("b, [onerror]").count(), self.page.evaluate("window.ran")) == (0, None)
        if folder := os.environ.get("CONCEPTLIGHT_SCREENS"):
            self.page.screenshot(path=Path(folder, f"{self.title}-{screen}.png"))

    def saved(self):
        self.page.evaluate("turn")
        return read_rounds(self.file)


@contextmanager
def opened(browser, address, file, width, title):
    """There must be no error of a script, and no request to anywhere else."""
    page, complaints = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("pageerror", complaints.append)
    page.on("request", lambda each: each.url.startswith((address, "data:")) or complaints.append(each.url))
    page.goto(f"{address}/?token={TOKEN}")
    yield Tab(page, file, f"{title}-{width}")
    page.close()
    assert complaints == []


def browse_rename_and_ban(tab, model):
    page, first = tab.page, tab.page.locator(".thing").first
    if parts := [*model.part_keys().values()]:
        tab.go("Parts")
        expect(page.locator(".thing")).to_have_count(len(parts))
        first.locator("input").fill(NAME)
        tab.press("Ban", page.locator(".thing").last)  # The click that ends the typing is not lost.
        expect(first.locator("h3 bdi")).to_have_text(NAME)
        expect(page.locator(".thing.is-banned")).to_have_count(1)
        assert (tab.saved()[-1].part_names, tab.saved()[-1].banned_parts) == ({parts[0]: NAME}, parts[-1:])
        tab.look("parts")
        tab.press("Banned")
        expect(page.locator(".thing.is-banned")).to_have_count(0)

    tab.go("Concepts")
    concept = min(model.concept_list(), key=lambda each: len(each.classes) or 99)
    page.evaluate(f"location.hash = '#concepts/{model.concept_list().index(concept)}'")
    expect(page.locator(".thing")).to_have_count(1)
    tab.press("Ban")
    assert tab.saved()[-1].banned_concepts == [concept.wording.tag]
    page.go_back()
    expect(page.locator(".thing").nth(1)).to_be_visible()
    tab.look("concepts")
    page.locator(".tile").first.click()
    expect(page.locator("dialog img").first).to_be_visible()
    tab.look("enlarged")
    page.keyboard.press("Escape")

    tab.go("Classes")
    expect(first.locator("h3 bdi")).to_have_text(HOSTILE_CLASS)
    page.fill("[type=search]", model.class_names[-1].replace("-", " "))
    first.locator("input").fill("Last")
    page.keyboard.press("Enter")
    assert tab.saved()[-1].class_names == {model.class_names[-1]: "Last"}
    page.fill("[type=search]", "")
    tab.look("classes")


def try_a_photo(tab, run):
    page, predictor, photo = tab.page, conceptlight.load(run), Path("images", in_split(run, "train")[1])
    tab.go("Try a photo")
    page.set_input_files("[type=file]", "images/concepts.csv")
    expect(page.locator("#result")).to_contain_text("not an image")
    page.set_input_files("[type=file]", photo)
    why, shown = predictor.explain(photo), predictor.display_names | {predictor.class_names[-1]: "Last"}
    expect(page.locator("#label")).to_have_text(shown[why.label])
    assert page.locator("#set bdi").all_text_contents() == [shown[name] for name in why.prediction_set[:30]]
    tab.look("photo")
    if page.get_by_role("button", name="Flip").count():
        top = next(each for each in why.concepts if each.is_own or each.is_present)
        flipped = predictor.explain(photo, corrections={top.name: float(not top.is_present)})
        tab.press("Flip")
        expect(page.locator("#result")).to_contain_text("Without your flips")
        expect(page.locator("#label")).to_have_text(shown[flipped.label])
        expect(page.locator("#result")).to_contain_text(next(r.statement for r in flipped.concepts if r.is_corrected))
        tab.look("flipped")
    else:
        assert read_model(run / "model").kind == "qpm"


def review(tab):
    page, rows = tab.page, tab.page.locator(".reviewed")
    tab.go("Review")
    relabelled = rows.first.locator("code").text_content()
    tab.press("Relabel as", rows.first)
    expect(rows.first).to_contain_text("Relabelled as")
    tab.press("Exclude", rows.first)
    expect(rows.first).to_contain_class("is-excluded")
    tab.look("review")
    tab.press("Excluded", rows.first)
    assert ([*tab.saved()[-1].relabel], tab.saved()[-1].exclude) == ([relabelled], [])
    page.get_by_role("link", name="Mistakes").click()
    assert not tab.saved()[-1].test_images_seen
    tab.press("Show the test images")
    expect(rows.first).to_contain_text("Taken for")
    assert (tab.saved()[-1].test_images_seen, rows.locator(".button").count()) == (True, 0)
    tab.look("mistakes")
    return relabelled


def mark(tab):
    page = tab.page
    tab.go("Mark parts")
    expect(page.locator(".thing")).to_have_count(3)
    for card in page.locator(".thing").all():
        tab.press("wing", card)
        card.locator("img").scroll_into_view_if_needed()
        page.wait_for_function("(image) => image.naturalWidth", arg=card.locator("img").element_handle())
        box = card.locator("img").bounding_box()
        card.locator("img").click(position={"x": box["width"] / 4, "y": box["height"] / 2})
        expect(card.locator(".marking span")).to_have_text("wing")
    assert [*tab.saved()[-1].keypoints.values()] == [{"wing": (12, 24)}] * 3
    page.evaluate("scrollTo(0, 0)")
    tab.look("marks")


def refit_and_undo(tab, relabelled):
    page = tab.page
    tab.go("Refit")
    tab.press("Refit")
    expect(page.locator("progress")).to_be_visible()
    tab.look("running")
    expect(page.locator("h1")).to_have_text("run-refit1", timeout=REFIT)
    expect(page.locator("#figures th[scope=col]")).to_have_text(["Beforerun", "Afterrun-refit1"])
    expect(page.locator("main")).to_contain_text("may have guided")
    tab.look("refitted")
    assert (
        images_of("run-refit1")[relabelled][0] == tab.saved()[0].relabel[relabelled] != images_of("run")[relabelled][0]
    )
    tab.go("Try a photo")
    expect(page.locator("#before")).to_contain_text("Before the refit")
    tab.go("Refit")
    before = tab.saved()[0].entries()
    tab.press("Undo the refit")
    expect(page.locator("h1")).to_have_text("run")
    assert [each.entries() for each in tab.saved()] == [before]


QUICK = [("parts", DESKTOP), ("dotcbm", PHONE)]
CASES = [(kind, width, 4) for kind in KINDS for width in (DESKTOP, PHONE)]
CASES += [(kind, width, 1000) for kind, width in (("parts", PHONE), ("dotcbm", DESKTOP))]


@pytest.mark.parametrize(
    ("kind", "width", "n_classes"),
    [pytest.param(*each, marks=[] if each[:2] in QUICK and each[2] == 4 else pytest.mark.slow) for each in CASES],
)
def test_each_job(browser, kind, width, n_classes, monkeypatch, request):
    many = ["--assign.n_per_class=4", "--data.batch_size=256"][kind == "dotcbm" :] * (n_classes > 4)
    run = fitted(kind, write_creatures(Path("images").absolute(), n_classes, 16 if n_classes == 4 else 4), "run", *many)
    refits = (kind, width) == QUICK[0] or request.node.get_closest_marker("slow")
    with serving("--run_dir", run) as (address, session):
        if not refits:
            monkeypatch.setattr(session.refits, "get_ready", lambda: None)
        with opened(browser, address, session.file.path, width, f"{kind}-{n_classes}") as tab:
            browse_rename_and_ban(tab, read_model(run / "model"))
            try_a_photo(tab, run)
            relabelled = review(tab)
            mark(tab)
            if refits:
                refit_and_undo(tab, relabelled)
            with opened(browser, address, session.file.path, width, "other") as other:
                other.go("Classes")
                tab.go("Classes")
                other.page.locator(".thing input").first.fill("From another tab")
                other.page.keyboard.press("Enter")
                expect(tab.page.locator(".thing h3 bdi").first).to_have_text("From another tab")
                assert len(tab.saved()[-1].class_names) == 2


@pytest.mark.slow
@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_parts_are_marked_before_any_model_is_trained(browser, width):
    options = options_of("dotcbm", write_creatures(Path("images")))
    with (
        serving(*options) as (address, session),
        opened(browser, address, session.file.path, width, "untrained") as tab,
    ):
        expect(tab.page.locator("#tabs a")).to_have_text(["Mark parts", "Train"])
        mark(tab)
        tab.go("Train")
        tab.press("Train")
        expect(tab.page.locator("#about")).to_contain_text("DOT-CBM on 4 classes", timeout=REFIT)
        tab.go("Concepts")
        tab.page.fill("[type=search]", "wing")
        expect(tab.page.locator(".thing h3 small").first).to_have_text("place: marked")
        tab.look("trained")
